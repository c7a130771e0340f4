"""The environment for a child process of a test."""

import os


def inherited_environment():
    """This process's own, without Tenure's settings, which would be meant for another cluster."""
    return {name: value for name, value in os.environ.items() if "TENURE_" not in name}
