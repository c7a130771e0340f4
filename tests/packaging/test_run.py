"""`./run`, on a project with no requirements."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]


def test_two_terminals_that_use_it_first_at_once_make_one_environment(tmp_path, monkeypatch):
    run = shutil.copy(Path(__file__).parents[2] / "run", tmp_path)
    (tmp_path / "requirements.txt").write_text("")
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "empty"\nversion = "1"\n')
    python, calls = tmp_path / "python", tmp_path / "calls"
    python.write_text(f'#!/bin/sh\necho "$@" >>"{calls}"\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    monkeypatch.setenv("PYTHON", str(python))

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    terminals = [subprocess.Popen([run, "echo", "ran"], **pipes) for _ in range(2)]
    outputs = [terminal.communicate()[0] for terminal in terminals]

    assert all(output.endswith("ran\n") for output in outputs), outputs
    assert calls.read_text().count("-m venv") == 1
