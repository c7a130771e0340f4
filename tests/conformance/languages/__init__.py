"""A module for each language, whose `LANGUAGE` describes it."""

import importlib

NAMES = ("python", "rust", "go", "typescript", "csharp")


def load(name):
    return importlib.import_module(f"{__name__}.{name}").LANGUAGE
