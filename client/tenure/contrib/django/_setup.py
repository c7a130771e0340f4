"""Setting Django up in a process that `manage.py` did not start."""

import django
from django.apps import apps


def setup() -> None:
    """Call `django.setup()`, unless that is done or under way.

    A module with handlers calls this before it imports models, so that `tenure worker` and the
    children of `processes=True` can import it.
    """
    if not apps.loading:
        django.setup()
