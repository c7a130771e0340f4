"""History, and what it shows to need attention."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tenure import GroupInfo, Ledger, Move, NodeState, NodeStatus, ShardStatus, Status
from tenure._web.dashboard.monitoring import attention, history
from tenure._web.dashboard.monitoring.cluster_events import ClusterEvents
from tenure._web.dashboard.monitoring.groups import Group, Trends, Trouble
from tenure._web.dashboard.monitoring.history import History

KEY = ("emails", "senders")
INFO = GroupInfo(*KEY, lease=30, max_attempts=5, ordered=False, start="beginning")


def after(ledger_at, seconds=120, waited_s=60, **settings):
    """The group as it is seen after being sampled every 2 s."""
    past = History()
    for at in range(0, seconds + 1, 2):
        past.add(at, {KEY: ledger_at(at)})
    oldest = datetime.now(UTC) - timedelta(seconds=waited_s)
    ledger = replace(ledger_at(seconds), oldest_ready_at=oldest)
    return Trends(past).applied_to(Group(replace(INFO, **settings), ledger))


@pytest.mark.parametrize(
    ("ledger_at", "options", "troubles"),
    [
        (lambda at: Ledger(), {}, []),
        (lambda at: Ledger(ready=5), {}, ["no-worker"]),
        (lambda at: Ledger(ready=5), {"waited_s": 1}, []),
        (lambda at: Ledger(ready=5, consumers=1), {}, []),
        (lambda at: Ledger(ready=5, inflight=1), {}, []),
        (lambda at: Ledger(ready=5, completed=at), {}, []),
        (lambda at: Ledger(ready=at, consumers=1), {}, ["growing"]),
        (lambda at: Ledger(ready=at, consumers=1), {"waited_s": 1}, []),
        (lambda at: Ledger(ready=500 - at, consumers=1), {}, []),
        (lambda at: Ledger(ready=500 if at > 70 else 0, consumers=1), {}, []),
        (lambda at: Ledger(ready=at), {"paused": True}, ["paused"]),
        (lambda at: Ledger(ready=at, dead=1), {}, ["no-worker", "dead"]),
    ],
)
def test_what_counts_as_trouble(ledger_at, options, troubles):
    assert after(ledger_at, **options).troubles == troubles


def test_dead_letters_are_new_for_five_minutes():
    def ledger_at(at):
        return Ledger(dead=10 if at < 100 else 13)

    assert attention.of_group(after(ledger_at, 390), Trouble.DEAD).title == "3 new dead letters"
    assert attention.of_group(after(ledger_at, 410), Trouble.DEAD).title == "Dead letters"


def test_rates_are_per_second():
    group = after(lambda at: Ledger(published=7 * at, completed=3 * at, ready=4 * at))
    assert (group.published_per_s, group.completed_per_s, group.growth_per_s) == (7, 3, 4)


def test_soon_after_a_seek_the_rates_are_those_since_it():
    group = after(lambda at: Ledger(published=900, completed=900 if at < 116 else 3 * (at - 116)))
    assert group.completed_per_s == 3


def test_a_seek_a_deletion_or_a_new_group_makes_no_jump_in_the_total():
    past, other = History(), ("a", "b")
    past.add(0, {KEY: Ledger(published=100)})
    past.add(2, {KEY: Ledger(published=102), other: Ledger(published=9000)})
    past.add(4, {KEY: Ledger(published=0), other: Ledger(published=9002)})
    past.add(6, {KEY: Ledger(published=2)})
    points = history.points(past.spaced(6, 90), None)
    assert [each.published_per_s for each in points] == [1, 1, 1]


def test_history_spans_half_an_hour_within_its_bound(monkeypatch):
    monkeypatch.setattr(history, "_MAX_ROWS", 1000)
    past, ledgers = History(), {("stream", str(number)): Ledger() for number in range(20)}
    for at in range(4000):
        past.add(at, ledgers)
    kept = past.spaced(3999, 10_000)
    assert 40 <= len(kept) <= 1000 / 20 + 1
    assert kept[-1].at == 3999
    assert 1800 <= 3999 - past.before(10_000).at < 1900


def test_many_troubled_groups_are_summed_up_after_the_worst():
    groups = [Group(replace(INFO, name=f"g{n}"), Ledger(dead=n + 1)) for n in range(500)]
    *worst, rest = attention.of_groups({Trouble.DEAD: groups})
    assert [each.subject for each in worst] == ["emails/g499", "emails/g498", "emails/g497"]
    assert (rest.title, rest.link) == ("497 more with dead letters", "/groups?only=dead")


def status(leader="a", term=1, applied_on_c=50_000, installing=(), **of_c):
    nodes = [NodeStatus(name, (), up=True) for name in "abc"]
    nodes[2] = replace(nodes[2], **of_c)
    applied = {"a": 50_000, "b": 50_000, "c": applied_on_c}
    shard = ShardStatus(0, leader, tuple("abc"), term, applied, installing=installing)
    return Status(
        "id", tuple(nodes), (shard,), ShardStatus(-1, "a", tuple("abc"), 1, dict.fromkeys("abc", 1))
    )


@pytest.mark.parametrize(
    ("changes", "titles"),
    [
        ({"applied_on_c": 49_000, "disk_size_bytes": 100, "disk_free_bytes": 15}, []),
        ({"leader": None}, ["Shard 0 has no leader"]),
        ({"up": False, "applied_on_c": 0}, ["Node c is down"]),
        ({"applied_on_c": 39_000}, ["Node c is lagging"]),
        ({"installing": ("c",)}, ["Node c is rebuilding a replica"]),
        ({"disk_size_bytes": 100, "disk_free_bytes": 14}, ["The disk of node c is filling"]),
        ({"state": NodeState.RETIRING}, ["Node c is retiring"]),
        ({"state": NodeState.RETIRING, "up": False}, ["Node c is down"]),
        ({"state": NodeState.LOST, "up": False}, ["Node c is lost"]),
        ({"disk_nearly_full": True}, ["The disk of node c is nearly full"]),
    ],
)
def test_what_is_wrong_with_a_cluster(changes, titles):
    assert [each.title for each in attention.of_cluster(status(**changes))] == titles


def test_a_failover_leaves_a_trace():
    events = ClusterEvents()
    for each in (
        status("c"),
        status("c"),
        status(None, up=False),
        status("b", 2, up=False),
        status("b", 2),
    ):
        events.note(each)
    assert [each.text for each in reversed(events.newest_first)] == [
        "Node c went down",
        "Shard 0 lost its leader",
        "Shard 0 elected b in term 2",
        "Node c is up",
    ]


def with_d(*, moving=True, version=1, installing=(), **of_d):
    """The same cluster with a fourth node, which is to take c's place in shard 0."""
    found = status(installing=installing)
    return replace(
        found,
        nodes=(*found.nodes, NodeStatus("d", (), **{"up": False, **of_d})),
        moves=(Move(0, ("d",), ("c",), started=False),) if moving else (),
        placement_version=version,
    )


@pytest.mark.parametrize(
    ("found", "findings"),
    [
        (with_d(), [("info", "Node d has not joined")]),
        (with_d(moving=False), [("warn", "Node d is down")]),
        (with_d(up=True, installing=("d",)), []),
        (replace(with_d(up=True), replicas=4), []),
        (replace(status(), replicas=4), [("warn", "Shard 0 has fewer than 4 voters")]),
    ],
)
def test_growing_is_no_fault_unless_it_has_stopped(found, findings):
    assert [(each.tone, each.title) for each in attention.of_cluster(found)] == findings


def test_a_node_that_lags_does_not_seem_to_undo_a_change():
    events = ClusterEvents()
    for each in (status(), with_d(), status(), with_d(), replace(status(), placement_version=2)):
        events.note(each)
    texts = [each.text for each in reversed(events.newest_first)]
    assert texts == ["Node d was added", "Node d was removed"]
