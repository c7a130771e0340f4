SECRET_KEY = "for tests"
ALLOWED_HOSTS = ["*"]
INSTALLED_APPS = ["tenure.contrib.django", "shop"]
ROOT_URLCONF = "shop.views"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "Asia/Kolkata"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
TASKS = {
    "default": {
        "BACKEND": "tenure.contrib.django.Backend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {},
    },
    "patient": {
        "BACKEND": "tenure.contrib.django.Backend",
        "OPTIONS": {"RETRY_ON": ["ConnectionError"], "MAX_ATTEMPTS": 4, "RETRY_DELAYS": [5, 60]},
    },
}
