"""Payloads that are no task's, and settings that are wrong."""

import json

import pytest
from django.core import checks
from django.tasks.exceptions import InvalidTaskBackend
from shop import tasks

QUEUE = ("django.default.default", "workers")


def call(task, **fields):
    return json.dumps({"version": 1, "task": task, **fields})


def test_a_bad_payload_is_a_dead_letter_that_says_why(client, drain, notes):
    reasons = {
        b"\xff\x00junk": "it is not JSON",
        "[" * 1_000_000: "it is not JSON",
        "[]": "the whole: Input should be",
        "{}": "task: Field required",
        call("shop.tasks.echo", version=2): "version: Input should be 1",
        call("shop.tasks.echo", args="abc"): "args: Input should be a valid list",
        call("shop.tasks.echo", run_after="soon"): "run_after: ",
        call("shop.tasks.echo", kwarg={"a": 1}): "kwarg: Extra inputs are not permitted",
        call("shop.tasks.plain_function"): "is a function, not a django.tasks.Task",
        call("shop.notes.note", args=["called"]): "is a function, not a django.tasks.Task",
        call("shop.tasks.write_note.func", args=["called"]): "cannot be imported",
        call("shop.tasks.removed"): "'shop.tasks.removed' cannot be imported",
        call("shop.__main__.run"): "is in a __main__ module",
        call(""): "cannot be imported",
        call("shop.tasks.ship", args=[1, 2]): "builtins.TypeError: ship() takes 1 positional",
    }
    client.publish_many(QUEUE[0], list(reasons))
    tasks.write_note.enqueue("the next task runs")
    drain()
    for letter, reason in zip(client.dead_letters(*QUEUE), reasons.values(), strict=True):
        assert reason in letter.reason
        assert letter.attempts == 1
    assert notes() == ["the next task runs"]


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ({"OPTIONS": {"ADRESS": "a"}}, "has no 'ADRESS'; the options are ADDRESS, "),
        ({"OPTIONS": {"address": "a"}}, "has no 'address'"),
        ({"OPTIONS": ["ADDRESS"]}, "must be a dict"),
        ({"OPTIONS": {"ADDRESS": "a:b:c"}}, "not HOST:PORT"),
        ({"OPTIONS": {"TOKEN": ["a secret"]}}, "TOKEN: "),
        ({"OPTIONS": {"MAX_ATTEMPTS": 0}}, "max_attempts"),
        ({"OPTIONS": {"MAX_ATTEMPTS": "many"}}, "MAX_ATTEMPTS: "),
        ({"OPTIONS": {"LEASE": 0.001}}, "lease"),
        ({"OPTIONS": {"KEEP_RESULTS": -1}}, "KEEP_RESULTS: "),
        ({"OPTIONS": {"TASK_TIMEOUT": 0}}, "timeout is 0"),
        ({"OPTIONS": {"RETRY_DELAYS": [1, 1e9]}}, "RETRY_DELAYS.1: "),
        ({"OPTIONS": {"RETRY_ON": "Exception"}}, "RETRY_ON: "),
        ({"OPTIONS": {"RETRY_ON": ["shop.Gone"]}}, "'shop.Gone', which cannot be imported"),
        ({"OPTIONS": {"RETRY_ON": ["shop.models.Order"]}}, "not an exception class"),
        ({"OPTIONS": {"STREAM_PREFIX": "my shop"}}, "STREAM_PREFIX is 'my shop'"),
        ({"QUEUES": ["default", "two words"]}, "queue 'two words'"),
        ({"QUEUES": "mail"}, "QUEUES must be a list"),
        ({"OPTION": {}}, "has no 'OPTION'"),
    ],
)
def test_the_system_check_names_what_is_wrong(configure, entries, complaint):
    configure(**entries)
    [error] = checks.run_checks()
    assert (error.id, error.level) == ("tenure.E001", checks.ERROR)
    assert error.msg.startswith("TASKS['default']: ")
    assert complaint in error.msg
    assert "a secret" not in error.msg


def test_unknown_options_are_refused_where_no_check_is_run(configure):
    configure(OPTIONS={"ADRESS": "a"})
    with pytest.raises(InvalidTaskBackend, match="ADRESS"):
        tasks.echo.enqueue()


def test_two_aliases_may_not_share_streams(configure):
    def other(**options):
        return {"other": {"BACKEND": "tenure.contrib.django.Backend", "OPTIONS": options}}

    configure(other(STREAM_PREFIX="django.default"))
    assert [error.id for error in checks.run_checks()] == ["tenure.E002"]
    configure(other(STREAM_PREFIX="django.default", ADDRESS="127.0.0.1:1"))
    assert checks.run_checks() == []
