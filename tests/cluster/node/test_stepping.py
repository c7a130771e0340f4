import random
from types import SimpleNamespace

from tenure_broker import Shard
from tenure_cluster.config.clocks import Clocks
from tenure_cluster.config.placement import Formation
from tenure_cluster.config.policy import Policy
from tenure_cluster.node.node import Node


def test_shards_that_are_slow_to_apply_get_a_step_each_and_none_goes_twice(monkeypatch):
    time = SimpleNamespace(now=1.0)
    node = Node(
        "a",
        Formation(("a",), shards=3, replicas=1),
        {"a": "a:1"},
        None,
        policy=Policy(),
        clocks=Clocks(*[lambda: time.now] * 3),
        rng=random.Random(0),
        wake=lambda: None,
    )
    applied, apply = [], Shard.apply

    def step():
        applied.clear()
        node.stepper.advance()
        node.stepper.take_messages()
        for shard, job in node.stepper.take_flushes():
            node.stepper.flush_done(shard, job, None, 0)
        node.stepper.apply()
        node.stepper.next_step()
        return list(applied)

    def apply_slowly(shard, *entry):
        time.now += 0.03
        applied.append(shard._context.shard_id)
        return apply(shard, *entry)

    for _ in range(10):
        time.now += 0.1
        step()
    monkeypatch.setattr(Shard, "apply", apply_slowly)
    leaders = [host.leader for host in node.hosts.shards.values()]

    def keep_busy(leader):
        leader.requests.open_session(lambda _: keep_busy(leader))

    for leader in leaders:
        keep_busy(leader)
    assert [step() for _ in range(6)] == [[0], [1], [2]] * 2
