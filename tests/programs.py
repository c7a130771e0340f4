"""Tests that need a program besides Python skip where it is missing, except in CI."""

import os
import shutil

import pytest


def give_up(why):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(why)


def require(program):
    if shutil.which(program) is None:
        give_up(f"this needs {program} on the PATH")
