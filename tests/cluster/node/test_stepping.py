"""Which replicas a node's step includes."""

import asyncio
import math
import random

import pytest

from tenure_broker import Shard
from tenure_cluster.node.replica_host import ReplicaHost
from tests.cluster.stepped import SteppedNode
from tests.sim.history import Group
from tests.sim.plan import Plan
from tests.sim.simulation import SimulatedCluster


def test_shards_that_are_slow_to_apply_get_a_step_each_and_none_goes_twice(monkeypatch):
    node = SteppedNode(shards=3)
    applied, apply = [], Shard.apply

    def step():
        applied.clear()
        node.step()
        return list(applied)

    def apply_slowly(shard, *entry):
        node.now += 0.03
        applied.append(shard._context.shard_id)
        return apply(shard, *entry)

    monkeypatch.setattr(Shard, "apply", apply_slowly)

    def keep_busy(leader):
        leader.requests.open_session(lambda _: keep_busy(leader))

    for leader in node.leaders:
        keep_busy(leader)
    assert [step() for _ in range(6)] == [[0], [1], [2]] * 2


def replies_to_the_leader(monkeypatch, action):
    """For each message from a follower during ten actions: whether it commits an entry or a read
    is waiting, and whether it made a step due."""
    seen, receive = [], ReplicaHost.receive

    def note(host, peer, message):
        committed, was_due = host.replica.commit_index, host.step_at <= cluster.loop.time()
        receive(host, peer, message)
        if host.shard == 0 and host.is_serving and not was_due:
            matters = host.replica.match_index(peer) > committed or bool(host.leader.reads)
            seen.append((matters, host.step_at == -math.inf))

    plan = Plan("abc", Group("workers", ordered=False, lease_s=30))
    with SimulatedCluster(plan, random.Random(0)) as cluster:

        async def main():
            client, _ = cluster.start()
            await client.declare_group("jobs", "workers")
            await client.publish("jobs", b"job")
            await asyncio.sleep(1)
            monkeypatch.setattr(ReplicaHost, "receive", note)
            for _ in range(10):
                await action(client)
                await asyncio.sleep(0.1)

        cluster.loop.run(main())
    return seen


@pytest.mark.parametrize(
    "action",
    [
        lambda client: client.publish("jobs", b"job"),
        lambda client: client.ledger("jobs", "workers"),
    ],
    ids=["publish", "read"],
)
def test_a_reply_wakes_the_leader_only_for_a_commit_or_a_read(monkeypatch, action):
    seen = replies_to_the_leader(monkeypatch, action)
    assert set(seen) == {(True, True), (False, False)}
