"""The app that `INSTALLED_APPS` names as "tenure.contrib.django"."""

from importlib import import_module

import django
from django.apps import AppConfig


class TenureConfig(AppConfig):
    name = "tenure.contrib.django"
    label = "tenure"
    verbose_name = "Tenure"

    def ready(self) -> None:
        if django.VERSION >= (6,):
            # Django checks the back ends of TASKS only if something has imported this.
            import_module("django.tasks")
