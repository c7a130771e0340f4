"""A copy of the Django project in `project/`, whose commands run as real processes."""

import contextlib
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import django
import pytest

from tests.docs.test_samples import BLOCK, ROOT
from tests.project import Project

# `task test:newest` names backend/, and pytest ignores nothing that is named.
collect_ignore = ["project", *(["backend"] if django.VERSION < (6,) else [])]

PAGE = ROOT / "docs/how-to/run-django-tasks.md"


class DjangoProject(Project):
    def __init__(self, directory, address, stack):
        super().__init__(directory, stack)
        self._environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("TENURE_", "PYTEST_"))},
            "DJANGO_SETTINGS_MODULE": "settings",
        }
        self.use(address)
        shutil.copytree(Path(__file__).with_name("project"), directory, dirs_exist_ok=True)

    def use(self, address):
        self._environment["TENURE_ADDRESS"] = address

    def configure(self, source):
        with (self.directory / "settings.py").open("a") as settings:
            settings.write(textwrap.dedent(source) + "\n")

    def take_from_docs(self, name):
        """Use the page's sample of a file. Its settings are added to the project's."""
        samples = [block["code"] for block in BLOCK.finditer(PAGE.read_text(encoding="utf-8"))]
        [sample] = [each for each in samples if each.startswith(f"# {name}\n")]
        if name == "settings.py":
            self.configure(f'INSTALLED_APPS.remove("tenure.contrib.django")\n{sample}')
        else:
            (self.directory / name).write_text(sample)

    def run(self, *arguments):
        """Run Python to its end."""
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=self.directory,
            env=self._environment,
            capture_output=True,
            text=True,
            check=False,
        )

    def succeed(self, *arguments):
        ran = self.run(*arguments)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout.strip()

    def migrate(self):
        self.succeed("manage.py", "migrate", "--run-syncdb")

    def shell(self, source):
        return self.succeed("manage.py", "shell", "-v0", "-c", textwrap.dedent(source))

    def complaint(self, *options, status=2):
        ran = self.run("manage.py", "tenure_worker", *options)
        assert ran.returncode == status, ran.stderr
        assert "Traceback" not in ran.stderr
        return ran.stderr

    def start(self, *arguments):
        return self._spawn([sys.executable, *arguments], self._environment)

    def start_worker(self, *options):
        return self.start("manage.py", "tenure_worker", *options)


@pytest.fixture
def project(tmp_path, server):
    with contextlib.ExitStack() as stack:
        project = DjangoProject(tmp_path / "project", server.address, stack)
        if django.VERSION < (6,):
            project.configure("del TASKS")
        yield project
    print(project.log())
