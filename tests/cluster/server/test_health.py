"""A node that was ready stops being so while the cluster cannot rely on it."""

import asyncio
import itertools
from contextlib import asynccontextmanager

import pytest
import structlog.testing

from tenure import AsyncClient
from tenure_cluster.config.data_dir import replica_directory
from tenure_cluster.local import free_ports
from tenure_cluster.server import catch_up
from tenure_cluster.server.catch_up import BEHIND_AFTER_S, CatchUp
from tenure_cluster.server.probe import is_ready
from tenure_cluster.server.server import Server
from tenure_cluster.settings import Settings
from tenure_proto.formats import DamagedError
from tests.waiting import eventually


@asynccontextmanager
async def loaded_cluster(directory):
    """Three nodes in this process, under publishes. Yields node c, which follows the shard."""
    peers = {name: f"127.0.0.1:{port}" for name, port in zip("abc", free_ports(3), strict=True)}
    servers = [
        Server(Settings(node=name, peers=peers, shards=1, data_dir=directory / name))
        for name in peers
    ]

    async def publish():
        while True:
            await client.publish("jobs", b"job", timeout=60)
            await asyncio.sleep(0.02)

    running = [asyncio.create_task(server.run()) for server in servers]
    async with AsyncClient(f"{peers['a']},{peers['b']}") as client:
        load = asyncio.create_task(publish())
        try:
            follower = servers[-1]
            await eventually(lambda: follower.node.hosts.shards[0].replica.leader == "a")
            await eventually(lambda: follower.health.ready)
            yield follower
        finally:
            load.cancel()
            for server in servers:
                server.stop()
            await asyncio.gather(*running)


async def probed_ready(server):
    return await asyncio.to_thread(is_ready, server.address)


async def test_a_follower_that_falls_behind_is_unready_until_it_has_caught_up(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(catch_up, "BEHIND_AFTER_S", 2.0)
    async with loaded_cluster(tmp_path) as follower:
        replica = follower.node.hosts.shards[0].replica
        with structlog.testing.capture_logs() as lines, monkeypatch.context() as stuck:
            stuck.setattr(replica, "apply", lambda: iter(()))
            reason = "shard 0 is catching up with a"
            await eventually(lambda: any(line.get("why") == reason for line in lines))
            assert not await probed_ready(follower)
        await eventually(lambda: probed_ready(follower))


async def test_a_follower_that_rebuilds_is_unready_until_it_has_caught_up(tmp_path):
    async with loaded_cluster(tmp_path) as follower:
        host, health = follower.node.hosts.shards[0], follower.health
        await eventually(lambda: host.applied_index > 30)
        applied_before = host.applied_index

        damage = DamagedError("a page is unreadable")
        damage.path = replica_directory(tmp_path / "c", 0) / "current/state.db"
        follower.node.stepper.report_damage(damage)
        await health.update()
        assert not health.ready

        await eventually(lambda: health.ready)
        leader_applied = follower.node.peers["a"].replicas[0].applied
        assert host.applied_index >= min(applied_before, leader_applied)


async def test_a_follower_that_hears_no_reports_cannot_vouch_for_itself(tmp_path, monkeypatch):
    async with loaded_cluster(tmp_path) as follower:
        with monkeypatch.context() as cut_off:
            cut_off.setattr(follower.node.reports, "receive", lambda *_: None)
            await eventually(lambda: not follower.health.ready)
        await eventually(lambda: follower.health.ready)


def readiness(lag_s, seconds=60):
    """Each quarter second, for a leader that applies 100 entries a second."""
    tracker, seen = CatchUp(), []
    for now in (quarter / 4 for quarter in range(4 * seconds)):
        tracker.update(now, round(100 * (now - lag_s(now))), round(100 * now))
        seen.append((now, tracker.has_caught_up))
    return seen


def changes(seen):
    return [now for (_, was), (now, ready) in itertools.pairwise(seen) if ready != was]


@pytest.mark.parametrize("lag_s", [0.1, 0.4 * BEHIND_AFTER_S])
def test_a_follower_that_never_has_the_latest_entry_becomes_ready_and_stays_so(lag_s):
    [ready_at] = changes(readiness(lambda now: lag_s))
    assert ready_at <= lag_s + 0.25


def test_a_lag_that_wavers_around_the_limit_makes_one_change():
    def lag_s(now):
        return 0.1 if now < 5 else BEHIND_AFTER_S + (1 if now // 10 % 2 else -1)

    seen = readiness(lag_s)
    assert (len(changes(seen)), seen[-1][1]) == (2, False)


def test_a_follower_is_not_ready_for_reaching_where_its_leader_was_long_ago():
    tracker = CatchUp()
    tracker.update(0, applied=0, leader_applied=1000)
    tracker.update(60, applied=1000, leader_applied=1500)
    assert not tracker.has_caught_up
    tracker.update(61, applied=1500, leader_applied=1510)
    assert tracker.has_caught_up


def test_a_follower_is_behind_as_soon_as_it_gives_up_its_state_for_a_snapshot():
    tracker = CatchUp()
    tracker.update(0, applied=1000, leader_applied=1000)
    assert tracker.has_caught_up
    tracker.update(0.25, applied=0, leader_applied=1000)
    assert not tracker.has_caught_up
