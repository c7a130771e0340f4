"""A back end's `OPTIONS`, and the streams and the client that follow from them."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Self

from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTaskBackend
from django.utils.module_loading import import_string
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

import tenure
from tenure.contrib.django._formats import problems_of

GROUP = "workers"

_MAX_CLIENTS = 64
_MAX_DELAY_S = 366 * 24 * 3600
_PREFIX = r"[A-Za-z0-9._:-]{1,160}"


def _in_seconds(duration: Any) -> Any:
    return duration.total_seconds() if hasattr(duration, "total_seconds") else duration


_Seconds = Annotated[float, BeforeValidator(_in_seconds), Field(ge=0, strict=True)]


class Options(BaseModel):
    """Each field is an option, named there in upper case. The client checks their ranges."""

    model_config = ConfigDict(alias_generator=str.upper, extra="forbid", frozen=True)

    address: str | tuple[str, ...] | None = None
    token: str | None = Field(None, repr=False)
    tls: bool | None = None
    tls_ca: Path | None = None
    call_timeout: _Seconds = 30
    stream_prefix: str
    max_attempts: int = 5
    retry_on: tuple[str, ...] = ()
    retry_delays: tuple[Annotated[_Seconds, Field(le=_MAX_DELAY_S)], ...] = (10, 40, 160, 640)
    task_timeout: _Seconds = 3600
    lease: _Seconds | None = None
    keep_results: _Seconds | None = None

    @classmethod
    def of(cls, backend: BaseTaskBackend) -> Self:
        """Raises `InvalidTaskBackend`."""
        given: object = backend.options
        if not isinstance(given, dict):
            raise misconfigured(backend, "OPTIONS must be a dict")
        known = [name.upper() for name in cls.model_fields]
        if unknown := [repr(name) for name in given if name not in known]:
            problem = f"OPTIONS has no {', '.join(unknown)}; the options are {', '.join(known)}"
            raise misconfigured(backend, problem)
        try:
            options = cls.model_validate({"STREAM_PREFIX": f"django.{backend.alias}", **given})
        except ValidationError as error:
            # Not chained: pydantic's text quotes the values, and one of them is a secret.
            raise misconfigured(backend, problems_of(error)) from None
        if not re.fullmatch(_PREFIX, options.stream_prefix):
            problem = f"STREAM_PREFIX is {options.stream_prefix!r}; it must match {_PREFIX}"
            raise misconfigured(backend, problem)
        return options

    def stream(self, queue_name: str) -> str:
        return f"{self.stream_prefix}.{queue_name}"

    def client(self) -> tenure.Client:
        return _shared_client(self.address, self.token, self.tls, self.tls_ca, self.call_timeout)

    def retried_errors(self) -> tuple[type[BaseException], ...]:
        """Import the classes of `RETRY_ON`. Raises `ValueError`."""
        return tuple(map(_exception_class, self.retry_on))

    def retry_delay_s(self, attempts: int) -> float:
        """The last delay stands for all later ones."""
        return (0, *self.retry_delays)[min(attempts, len(self.retry_delays))]


def misconfigured(backend: BaseTaskBackend, problem: object) -> InvalidTaskBackend:
    return InvalidTaskBackend(f"TASKS[{backend.alias!r}]: {problem}")


def _exception_class(path: str) -> type[BaseException]:
    try:
        found = import_string(path if "." in path else f"builtins.{path}")
    except ImportError as error:
        raise ValueError(f"RETRY_ON has {path!r}, which cannot be imported: {error}") from error
    if not (isinstance(found, type) and issubclass(found, BaseException)):
        raise ValueError(f"RETRY_ON has {path!r}, which is not an exception class")
    return found


@lru_cache(maxsize=_MAX_CLIENTS)
def _shared_client(
    address: str | tuple[str, ...] | None,
    token: str | None,
    tls: bool | None,
    tls_ca: Path | None,
    timeout_s: float,
) -> tenure.Client:
    """Django makes a back end for each thread and each ASGI request, so it cannot own a client."""
    return tenure.Client(address, token=token, tls=tls, tls_ca=tls_ca, timeout=timeout_s)
