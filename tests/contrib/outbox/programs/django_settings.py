"""The settings of a Django project on $TENURE_DATABASE_URL, and on $OTHER_URL if that is set."""

import os
from urllib.parse import urlsplit


def database(url):
    parts = urlsplit(url)
    if parts.scheme == "sqlite":
        options = {"timeout": 30, "transaction_mode": "IMMEDIATE"}
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": parts.path[1:], "OPTIONS": options}
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": parts.path[1:],
        "USER": parts.username,
        "PASSWORD": parts.password,
        "HOST": parts.hostname,
        "PORT": parts.port,
    }


INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "tenure.contrib.django"]
DATABASES = {"default": database(os.environ["TENURE_DATABASE_URL"])}
if "OTHER_URL" in os.environ:
    DATABASES["other"] = database(os.environ["OTHER_URL"])
