"""How a handler's settings reach its group, and how its limits hold."""

import asyncio
import dataclasses

import pytest

import tenure
from tenure import Ledger
from tenure._io.side_thread import log_writer
from tests.waiting import PATIENCE, eventually

LIMITS = {"max_inflight": 4, "rate": "9/s", "burst": 3, "max_per_key": 2, "fair": True}


async def run(server, *, update_groups=False, **settings):
    app = tenure.Worker(server.address, update_groups=update_groups)
    app.handler("jobs", "g", **settings)(lambda message: None)
    async with app.running():
        pass


def updates(caplog):
    log_writer.flush(PATIENCE)
    return [text for text in caplog.messages if text.startswith("updated group")]


async def test_a_handler_gives_its_limits_to_a_group_that_a_first_use_has_made(server, client):
    await run(server)
    await run(server, keep_results=60, **LIMITS)
    (group,) = client.groups("jobs")
    assert dataclasses.asdict(group).items() >= {"keep_results": 60, **LIMITS}.items()
    with pytest.raises(tenure.Conflict, match="max_per_key"):
        await run(server, max_per_key=3)


async def test_update_groups_applies_and_logs_what_has_changed(server, client, caplog):
    fixed = {"ordered": True, "start": "new"}
    await run(server, update_groups=True, max_attempts=3, rate="5/s", lease=9, **fixed)
    client.pause("jobs", "g")
    for _ in range(2):
        await run(server, update_groups=True, max_attempts=8, rate="6/s", burst=1, **fixed)
    assert updates(caplog) == [
        "updated group 'g' of stream 'jobs': max_attempts from 3 to 8, rate from 5/s to 6/s"
    ]
    (group,) = client.groups("jobs")
    assert (group.max_attempts, group.lease, group.paused) == (8, 9, True)


@pytest.mark.parametrize("fixed", [{"ordered": True}, {"start": "new"}])
async def test_update_groups_cannot_change_what_is_fixed(server, client, fixed):
    before = client.declare_group("jobs", "g", max_attempts=3)
    with pytest.raises(tenure.Conflict, match=next(iter(fixed))):
        await run(server, update_groups=True, max_attempts=8, **fixed)
    assert client.groups("jobs") == [before]


async def test_workers_share_a_limit_and_wait_through_a_pause_and_a_seek(server, client):
    gate, running, peaks = asyncio.Event(), set(), []

    async def handler(message):
        running.add(message)
        peaks.append(len(running))
        await gate.wait()
        running.remove(message)

    first, second = tenure.Worker(server.address), tenure.Worker(server.address)
    for app in (first, second):
        app.handler("jobs", "g", concurrency=2, max_inflight=3)(handler)
    client.publish_many("jobs", ["x"] * 10)
    async with first.running(), second.running():
        await eventually(lambda: len(running) == 3)
        client.pause("jobs", "g")
        gate.set()
        await eventually(lambda: client.ledger("jobs", "g") == Ledger(10, ready=7, completed=3))
        client.seek("jobs", "g", "beginning")
        assert len(client.consumers("jobs", "g")) == 2
        client.resume("jobs", "g")
        await eventually(lambda: client.ledger("jobs", "g") == Ledger(10, completed=10))
    assert (len(peaks), max(peaks)) == (13, 3)
