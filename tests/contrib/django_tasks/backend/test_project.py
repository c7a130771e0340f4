"""Runs the tests that use the back end in one process, as a project's own would."""

import pytest


@pytest.mark.parametrize("module", ["test_enqueue", "test_results", "test_bad_input"])
def test_the_projects_own_tests_pass(project, module):
    project.succeed("-m", "pytest", "--basetemp=temporary", f"tests/{module}.py")


def test_the_samples_of_the_docs_work_together(project):
    for name in ("settings.py", "shop/tasks.py", "shop/test_orders.py"):
        project.take_from_docs(name)
    (project.directory / "tests/conftest.py").rename(project.directory / "conftest.py")
    project.succeed("-m", "pytest", "--basetemp=temporary", "shop/test_orders.py")
