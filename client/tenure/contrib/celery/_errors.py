"""Tenure's errors, as those that kombu and Celery act on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from amqp import exceptions as amqp
from kombu.exceptions import OperationalError

import tenure

log = logging.getLogger("tenure.celery")


@contextmanager
def as_kombu_errors() -> Iterator[None]:
    """kombu retries a connection error, and gives any other to the caller at once."""
    try:
        yield
    except (tenure.Unavailable, tenure.OutcomeUnknown) as error:
        raise amqp.RecoverableConnectionError(str(error)) from error
    except tenure.StreamFull as error:
        raise OperationalError(str(error)) from error
    except tenure.PermissionDenied as error:
        raise amqp.AccessRefused(str(error)) from error
    except tenure.NotFound as error:
        raise amqp.NotFound(str(error)) from error
    except tenure.TenureError as error:
        raise amqp.PreconditionFailed(str(error)) from error


def unsupported(what: str) -> Exception:
    refusal: Exception = amqp.PreconditionFailed(f"Tenure does not support {what}")
    return refusal
