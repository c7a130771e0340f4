"""Tasks in programs of their own."""

import subprocess
import sys

import pytest

from tests.waiting import PATIENCE

JOBS = """
    app = tenure.Worker({address!r})

    @app.task(processes=True)
    def first(number: int) -> int:
        second.enqueue(number + 1)
        return number

    @app.task
    def second(number: int) -> None:
        note(number)

    if __name__ == "__main__":
        print(first.stream, first.enqueue(1).result(wait=30))
"""


def output_of(project, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=project.directory, text=True, timeout=2 * PATIENCE)


@pytest.mark.parametrize("how", [["jobs.py"], ["-m", "jobs"]], ids=" ".join)
def test_a_script_enqueues_for_the_worker_that_imports_it(how, project, server):
    project.write(JOBS.format(address=server.address))
    project.start(server.address)
    assert output_of(project, *how) == "jobs.first 1\n"
    assert project.await_notes(1) == ["2"]


def test_the_commands_address_holds_for_what_a_child_enqueues(
    project, server, client, start_server
):
    project.write(JOBS.format(address=start_server().address))
    client.publish("jobs.first", json={"number": 5})
    project.start(server.address)
    assert project.await_notes(1) == ["6"]


def test_pydantic_is_loaded_only_for_a_task(project):
    program = """if True:
        import sys, tenure
        app = tenure.Worker()
        app.handler("s", "g")(lambda message: None)
        print("pydantic" in sys.modules, "prometheus_client" in sys.modules)
        app.task(stream="t")(lambda: None)
        print("pydantic" in sys.modules)
    """
    assert output_of(project, "-c", program) == "False False\nTrue\n"


def test_a_script_in_a_package_has_the_packages_name(project):
    (package := project.directory / "shop").mkdir()
    (package / "__init__.py").touch()
    (package / "jobs.py").write_text(
        "import tenure\ndef f(): ...\nprint(tenure.Worker().task(f).stream)"
    )
    assert output_of(project, "shop/jobs.py") == "shop.jobs.f\n"
