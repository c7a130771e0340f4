"""When a real node is sampled, and for which tokens."""

import asyncio
import time
from itertools import pairwise
from types import SimpleNamespace

import pytest

from tenure._web import bounds
from tenure._web.clients import Clients
from tenure._web.dashboard.monitoring import groups, monitors
from tenure._web.dashboard.monitoring import monitor as monitor_module
from tenure._web.dashboard.monitoring.monitor import Monitor
from tenure._web.dashboard.monitoring.monitors import Monitors
from tenure._web.options import Options
from tests.waiting import PATIENCE, eventually


@pytest.fixture
async def clients(node):
    clients = Clients(Options(address=node.address))
    yield clients
    await clients.close()


@pytest.fixture
def samples(monkeypatch):
    """Notes when each sample began. Each seems to take `slowness_s` longer than it does."""
    samples, read = SimpleNamespace(began_at=[], slowness_s=0, skipped_s=0), groups.read

    async def noted(*arguments):
        samples.began_at.append(time.monotonic())
        samples.skipped_s += samples.slowness_s
        return await read(*arguments)

    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + samples.skipped_s)
    monkeypatch.setattr(groups, "read", noted)
    monkeypatch.setattr(monitor_module, "time", clock)
    return samples


async def test_a_flood_of_opened_pages_leaves_the_pause_between_samples(clients, samples):
    samples.slowness_s = 0.1
    async with Monitors(clients) as running:
        monitor = await running.of("")

        async def open_page():
            monitor.watched_at = time.monotonic() + samples.skipped_s
            await monitor.sampled_groups(fresh=True)
            return len(samples.began_at) >= 4

        await eventually(open_page)
    assert min(later - earlier for earlier, later in pairwise(samples.began_at)) >= 0.3


async def test_a_sample_that_waited_for_an_election_does_not_delay_the_next(clients, samples):
    monitor = Monitor(clients, "")
    await monitor.sample_once()
    samples.slowness_s = 1000
    await monitor.sample_once()
    monitor.watched_at = time.monotonic() + samples.skipped_s
    await asyncio.wait_for(monitor.wait_until_due(), PATIENCE)


async def test_a_gateway_with_no_client_to_spare_shows_what_it_had_as_stale(clients, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_CLIENTS", 1)
    monitor = Monitor(clients, "mine")
    await monitor.sample_once()

    async def is_stale():
        await monitor.sample_once()
        readings = await monitor.status(0), await monitor.sampled_groups(fresh=False)
        return all(each.is_stale and "other tokens" in str(each.error) for each in readings)

    async def has_status():
        reading = await monitor.status(0)
        return not (reading.is_behind or reading.is_stale)

    await eventually(has_status)
    with clients.borrow("another"):
        await eventually(is_stale)
    await eventually(has_status)


async def test_the_longest_unused_token_makes_room_and_never_the_open_cluster(clients, monkeypatch):
    monkeypatch.setattr(monitors, "MAX_MONITORS", 3)
    async with Monitors(clients) as running:
        began = {token: await running.of(token) for token in ("", "recent", "unused")}
        began["unused"].watched_at = time.monotonic()
        began["recent"].watched_at = time.monotonic() + 1
        await running.of("new")
        assert [await running.of(each) is began[each] for each in began] == [True, True, False]
