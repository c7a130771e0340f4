"""The app that `INSTALLED_APPS` names as "tenure.contrib.django"."""

from django.apps import AppConfig


class TenureConfig(AppConfig):
    name = "tenure.contrib.django"
    label = "tenure"
    verbose_name = "Tenure"
