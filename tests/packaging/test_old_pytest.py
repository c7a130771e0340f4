"""The plugin under the oldest pytest that runs on Python 3.11."""

import os
import subprocess
import sys

import pytest

from tests.plugin.test_fixture import USERS_TESTS

pytestmark = pytest.mark.packaging


def test_the_fixture_works_and_other_tests_are_untouched(tmp_path):
    packages, project = tmp_path / "packages", tmp_path / "project"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", packages]
    subprocess.run([*install, "pytest==6.2.5"], check=True)
    project.mkdir()
    (project / "test_theirs.py").write_text(USERS_TESTS)
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tenure_cluster.pytest_plugin", "--basetemp=tmp"],
        cwd=project,
        # The other plugins that are installed here need a newer pytest.
        env={**os.environ, "PYTHONPATH": str(packages), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    before, _, server_log = run.stdout.partition("Tenure server log")
    assert "pytest-6.2.5" in before, run.stderr
    assert "node started" in server_log
    assert "1 failed, 2 passed" in server_log
