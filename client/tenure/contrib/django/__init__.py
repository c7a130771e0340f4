"""Tenure in a Django project.

Django imports this package before it has loaded any app, and only Django 6 has `django.tasks`. So
`Backend` is imported when it is asked for.
"""

from typing import TYPE_CHECKING, Any

import django
from django.core.exceptions import ImproperlyConfigured

from tenure.contrib.django._connections import close_old_connections
from tenure.contrib.django._setup import setup

if TYPE_CHECKING:
    from tenure.contrib.django._backend import Backend as Backend

__all__ = ["close_old_connections", "setup"]


def __getattr__(name: str) -> Any:
    if name != "Backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if django.VERSION < (6,):
        raise ImproperlyConfigured(
            "tenure.contrib.django.Backend is for django.tasks, which needs Django 6 and so "
            f"Python 3.12 or newer; this is Django {django.get_version()}"
        )
    from tenure.contrib.django._backend import Backend

    return Backend
