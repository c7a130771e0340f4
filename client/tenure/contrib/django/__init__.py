"""Tenure in a Django project."""
