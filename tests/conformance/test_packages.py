"""Each client as its users get it: packaged, and used by a fresh project outside the checkout."""

import re
import subprocess
import time

import pytest

from tests.conformance import languages
from tests.conformance.driver import client_environment
from tests.waiting import PATIENCE, until

PACKAGED = [name for name in languages.NAMES if name != "python"]
STREAM, GROUP = "emails", "senders"
_FENCES = {"typescript": "ts|typescript", "csharp": "cs|csharp"}


@pytest.fixture
def environment(new_stage, name):
    with new_stage(name) as stage:
        stage.admin.declare_group(STREAM, GROUP)
        yield client_environment(stage.environment())
        stage.admin.delete_stream(STREAM)


@pytest.mark.parametrize("name", PACKAGED)
def test_the_program_in_its_readme_works(name, environment, plain, tmp_path):
    language = languages.load(name)
    block = rf"^```(?:{_FENCES.get(name, name)})\b[^\n]*\n(.*?)^```"
    text = re.search(block, (language.source / "README.md").read_text(), re.M | re.S)[1]
    command = language.build_program(text, tmp_path)

    printed = subprocess.check_output(command, env=environment, text=True, timeout=PATIENCE)

    assert "ada@example.org" in printed
    assert plain.admin.ledger(STREAM, GROUP).completed == 1


@pytest.mark.parametrize("name", PACKAGED)
def test_its_worker_example_settles_in_each_way(name, environment, plain, tmp_path):
    language, admin = languages.load(name), plain.admin
    command = language.build_program((language.source / language.example).read_text(), tmp_path)
    addresses = ["ada@example.org", "ada@flaky.example", "ada@busy.example"]
    admin.publish_many(STREAM, ["nobody", *addresses[:2]])

    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as worker:
        try:
            until(lambda: admin.ledger(STREAM, GROUP).completed == 2)
            started = time.monotonic()
            admin.publish(STREAM, addresses[2])
            until(lambda: admin.ledger(STREAM, GROUP).completed == 3)
            busy_s = time.monotonic() - started
            worker.terminate()
            printed, _ = worker.communicate(timeout=PATIENCE)
        finally:
            worker.kill()

    assert worker.returncode == 0
    assert busy_s > 0.9, "the busy address was not retried after a second"
    assert sorted(re.findall("sent to (.+)", printed)) == sorted(addresses)
    assert [letter.reason for letter in admin.dead_letters(STREAM, GROUP)] == ["not an address"]
