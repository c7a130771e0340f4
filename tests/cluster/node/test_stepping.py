from tenure_broker import Shard
from tests.cluster.stepped import SteppedNode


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
