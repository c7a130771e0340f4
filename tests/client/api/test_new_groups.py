"""A worker or `tenure consume` that creates its group says so."""

import logging

import pytest

import tenure
from tenure._api.calls import groups
from tenure._worker import worker
from tenure_cluster.local import LocalCluster
from tests import commands
from tests.waiting import eventually


@pytest.fixture
def library(server):
    with tenure.Client(server.address) as client:
        client.declare_stream("emails", shards=3)
        client.publish_many("emails", ["x"] * 1200)
        client.declare_group("emails", "senders", start="new")
        yield client


def consume(server, stream, group):
    return commands.tenure(
        "consume", stream, group, "--limit=1", "--wait=0", "--address", server.address
    )


async def start_worker(server, caplog, stream, group, **settings):
    """Return the level and text of what it logs about creating."""
    caplog.clear()
    app = tenure.Worker(server.address)
    app.handler(stream, group, **settings)(lambda message: None)
    async with app.running():
        await eventually(lambda: "at a time" in caplog.text)
    return [(r.levelno, r.getMessage()) for r in caplog.records if "created" in r.getMessage()]


TRYING = "stream 'emails' has no group 'sender'; trying to create it"
MISTYPED = (
    "created group 'sender' of stream 'emails', which starts with 1,200 records; "
    "the stream also has 'senders'"
)


def test_consume_says_once_that_it_created_its_group(server, library):
    first = consume(server, "emails", "sender")
    assert (first.out, first.err) == ("x\n", f"tenure: {TRYING}\ntenure: {MISTYPED}\n")
    assert [consume(server, "emails", group).err for group in ("sender", "senders")] == ["", ""]
    assert "'emials', which starts with 0 records\n" in consume(server, "emials", "senders").err


def test_only_a_few_other_groups_are_named(server, library):
    for name in "abcdef":
        library.declare_group("emails", name)
    assert consume(server, "emails", "g").err.endswith("'a', 'b', 'c', 'd', 'e' and 2 more\n")


def test_a_creation_is_reported_even_if_its_records_cannot_be_counted(server, monkeypatch):
    ledger = groups.ledger
    monkeypatch.setattr(groups, "ledger", lambda *names: ledger(*names, timeout=0))
    assert "starts with an unknown number of records" in consume(server, "s", "g").err


def test_a_group_that_may_not_be_created_is_not_said_to_have_been(server, library):
    library.delete_group("emails", "senders")
    _, complaint = consume(server, "emails", "senders").err.splitlines()
    assert "was deleted" in complaint


async def test_a_creation_that_a_dead_shard_leaves_unconfirmed_is_announced(
    tmp_path, logged, monkeypatch
):
    monkeypatch.setattr(worker, "_START_TIMEOUT_S", 1)
    with (
        LocalCluster(tmp_path, options=["--replicas=1"]) as nodes,
        tenure.Client(nodes.address) as client,
    ):
        client.declare_stream("emails", shards=3)
        nodes.kill("c")
        assert client.groups("emails") == []
        gave_up = commands.tenure(
            "consume", "emails", "sender", "--wait=0", "--timeout=2s", "--address", nodes.address
        )
        assert (gave_up.status, gave_up.err.splitlines()[0]) == (3, f"tenure: {TRYING}")

        app = tenure.Worker(nodes.address)
        app.handler("emails", "audit")(lambda message: None)
        with pytest.raises(tenure.Unavailable):
            async with app.running():
                pass
        assert [each.name for each in client.groups("emails")] == ["audit", "sender"]
        assert logged("has no group 'audit'")
        assert [each.levelno for each in logged("may exist now")] == [logging.WARNING]


@pytest.mark.parametrize("settings", [{}, {"lease": 60}], ids=["implicit", "declared"])
async def test_a_worker_warns_once_that_it_created_its_group(server, library, caplog, settings):
    first = await start_worker(server, caplog, "emails", "sender", **settings)
    assert first == [(logging.WARNING, MISTYPED)]
    assert await start_worker(server, caplog, "emails", "sender", **settings) == []


async def test_a_new_group_with_nothing_to_run_again_is_no_warning(server, library, caplog):
    [(level, text)] = await start_worker(server, caplog, "emails", "audit", start="new")
    assert (level, "starts with 0 records" in text) == (logging.INFO, True)
