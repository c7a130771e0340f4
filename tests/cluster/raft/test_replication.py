import random
import threading
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tenure_cluster.raft import Disk, Replica, ReplicaStoppedError
from tenure_proto.v1.raft_pb2 import RaftMessage
from tests.cluster.raft.group import SMALL, numbered
from tests.cluster.raft.machine import tape_type
from tests.cluster.raft.network import Clock
from tests.cluster.raft.script import accept, append, block, record, tell

UNTRIMMED = replace(SMALL, hold_bytes=2**30, catch_up_hold_bytes=2**30)


def lone(directory, clock, members="a"):
    return Replica(
        name="a",
        members=list(members),
        directory=directory,
        machine_type=tape_type(Disk()),
        clock=clock,
        rng=random.Random(0),
        label="shard 0",
        bounds=SMALL,
    )


def test_a_replica_must_be_among_its_fixed_members(tmp_path):
    with pytest.raises(ValueError, match="a is not a member of shard 0"):
        lone(tmp_path, Clock(), members="bc")


def test_entries_leave_before_the_leaders_flush_and_share_it(form):
    group = form()
    a, disk = group["a"], group.members["a"].disk
    changes = disk.changes
    a.propose(b"x")
    a.propose(b"y")
    assert [peer for peer, _ in a.take_messages()] == ["b", "c", "b", "c"]
    assert disk.changes == changes
    a.flush()
    assert disk.changes == changes + 2, "one write and one flush"


def test_an_idle_group_writes_nothing_and_only_beats(form):
    group = form()
    group.write(b"x")
    group.run(11)
    changes = [member.disk.changes for member in group.running]
    sent = record(group, "append_entries")
    group.run(10)
    assert [member.disk.changes for member in group.running] == changes
    assert len(sent) == pytest.approx(2 * 40, abs=2)


def test_followers_learn_of_a_commit_promptly_but_not_by_a_message_each(form):
    group = form()
    sent = record(group, "append_entries")
    group.write(*numbered(20))
    assert group.run_until(lambda: group["b"].commit_index == 21) < 0.015
    assert sum(packet.target == "b" for packet in sent) <= 22


def test_a_silent_follower_is_sent_only_a_window(form):
    group = form(bounds=UNTRIMMED)
    group.members["c"].paused = True
    group.write(*numbered(100))
    requests = [packet.message.append_entries for packet in group.members["c"].inbox]
    assert 0 < sum(len(each) for sent in requests for each in sent.commands) < SMALL.in_flight_bytes
    group.members["c"].paused = False
    assert group.converge() == numbered(100)


@pytest.mark.parametrize("lost", ["append_entries", "append_reply"])
def test_lost_messages_are_made_up_for(form, lost):
    group = form()
    block(group, lost)
    for command in numbered(50):
        group.propose("a", command)
    group.run(0.2)
    group.network.heal()
    assert group.converge() == numbered(50)
    assert group.leaders == {1: "a"}


def test_a_follower_catches_up_from_the_leaders_disk_as_its_link_comes_up(form):
    group = form(bounds=UNTRIMMED)
    group.kill("c")
    group["a"].peer_down("c")
    group.write(*numbered(100))
    chunks = record(group, "snapshot_chunk")
    group.start("c")
    group["a"].peer_up("c")
    assert group.run_until(lambda: group["a"].match_index("c") == 101) < 0.05
    assert (group.converge(), chunks) == (numbered(100), [])


def test_a_restarted_follower_is_sent_only_what_it_lacks(form):
    group = form(bounds=replace(UNTRIMMED, save_bytes=2**30))
    group.write(*numbered(10))
    group.kill("c")
    group.write(b"x")
    group.run(0.01)
    sent = record(group, "append_entries")
    group.start("c")
    group.converge()
    assert [each for packet in sent for each in packet.message.append_entries.commands] == [b"x"]


def test_a_long_divergent_log_is_replaced(form):
    group = form(bounds=UNTRIMMED)
    group.isolate("a")
    for command in numbered(200, start=1000):
        group.propose("a", command)
    group.run(2)
    group.write(*numbered(60))
    group.network.heal()
    assert group.converge() == numbered(60)
    group.cut_power("abc")
    group.start()
    assert group.converge() == numbered(60)


def test_reads_of_one_step_share_a_round_that_begins_after_them(form):
    group = form()
    a = group["a"]
    tickets = [a.begin_read() for _ in range(5)]
    tell(a, "b", accept(1, 1))
    assert not any(map(a.read_ready, tickets))
    sent = record(group, "append_entries")
    tickets = [a.begin_read() for _ in range(5)]
    group.run_until(lambda: all(map(a.read_ready, tickets)), within_s=0.005)
    assert len(sent) == 2


def test_a_read_waits_for_what_was_committed_to_be_applied(form):
    a = form("a")["a"]
    a.propose(b"x")
    a.flush()
    ticket = a.begin_read()
    assert not a.read_ready(ticket)
    list(a.apply())
    assert a.read_ready(ticket)


def test_a_new_leader_reads_only_after_an_entry_of_its_term(form):
    group = form("a")
    group.write(b"x")
    old_ticket = group["a"].begin_read()
    group.stop("a")
    group.start()
    a = group["a"]
    ticket = a.begin_read()
    assert not a.read_ready(ticket)
    list(a.apply())
    assert a.read_ready(ticket)
    assert not a.read_ready(old_ticket)


def test_apply_is_lazy_bounded_and_waits_for_a_job(form):
    group = form("a", bounds=replace(SMALL, apply_bytes=8192))
    a = group["a"]
    for command in numbered(100):
        a.propose(command)
    a.flush()
    assert next(a.apply()).index == a.machine.applied[0] == 2
    assert 1 < len(list(a.apply())) < 30
    assert a.next_tick() <= group.clock.now
    job = a.take_job()
    assert (list(a.apply()), a.take_job()) == ([], None)
    assert a.next_tick() > group.clock.now
    job()
    a.job_done(None)
    assert list(a.apply())


def test_closing_with_a_job_out_still_saves(form):
    group = form("a")
    a = group["a"]
    a.propose(bytes(5000))
    a.flush()
    list(a.apply())
    job = a.take_job()
    group.stop("a")
    job()
    with pytest.raises(ReplicaStoppedError, match="shard 0 is closed"):
        a.tick()
    group.start()
    assert group["a"].machine.commands == [bytes(5000)]


def test_a_bug_in_the_machine_stops_the_replica(form):
    group = form("a")
    group["a"].machine.fault = KeyError("bug")
    with pytest.raises(ReplicaStoppedError, match="KeyError"):
        group.write(b"x")
    assert not group["a"].is_leader


@pytest.mark.parametrize("on_disk", [True, False])
def test_a_lone_member_runs_on_the_real_disk_or_none(tmp_path, on_disk):
    directory = tmp_path / "shards" / "0" if on_disk else None
    replica = lone(directory, Clock())
    for command in numbered(50):
        replica.propose(command)
        replica.flush()
        assert list(replica.apply())[-1].index == replica.last_index
        if job := replica.take_job():
            job()
            replica.job_done(None)
    replica.close()
    replica = lone(directory, Clock())
    assert replica.machine.commands == (numbered(50) if on_disk else [])
    replica.close()


def test_a_replica_with_peers_needs_a_disk():
    with pytest.raises(ValueError, match="needs a directory"):
        lone(None, Clock(), members="abc")


def test_groups_in_different_threads_keep_their_own_time(form):
    groups = [form(start=False, preferred=None) for _ in range(3)]
    groups[1].clock.now = 5e6

    def live(group):
        group.start()
        group.write(*numbered(20))
        group.kill([group.leader])
        group.write(b"x")

    threads = [threading.Thread(target=live, args=[group]) for group in groups[:2]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    live(groups[2])
    assert groups[0].clock.now == groups[2].clock.now
    assert groups[1].confirmed == [*numbered(20), b"x"]


@pytest.mark.parametrize(
    "message",
    [
        RaftMessage(term=7),
        RaftMessage(term=2**64 - 1, newer_term={}),
        RaftMessage(term=2, append_entries={"terms": [2]}),
        append(2, (1, 1), [(3, b"from the future")]),
        append(2, (1, 1), [(2, b"out"), (1, b"of order")]),
        append(2, (1, 0)),
        append(2, (0, 0), [(0, b"no term")]),
        append(2, (1, 2**64 - 1), [(2, b"too far")]),
        append(1, (1, 1), [(1, b"a second leader")]),
        accept(1, 99),
        RaftMessage(term=1, append_reply={"round": 99}),
        RaftMessage(term=2, snapshot_chunk={"done": True}),
    ],
)
def test_a_malformed_message_is_dropped(form, message):
    group = form()
    for name in "ab":
        assert tell(group[name], "c", message) == []
        assert (group[name].term, group[name].last_index, group[name].leader) == (1, 1, "a")
    assert group["a"].match_index("c") == 1


@st.composite
def any_message(draw, descriptor=RaftMessage.DESCRIPTOR):
    fields = [field for field in descriptor.fields if not field.containing_oneof]
    fields += [draw(st.sampled_from(list(oneof.fields))) for oneof in descriptor.oneofs]
    values = {}
    for field in fields:
        if field.message_type:
            value = any_message(field.message_type)
        elif field.type == field.TYPE_STRING:
            value = st.sampled_from(["a", "b", "c", "stranger", ""])
        elif field.type in (field.TYPE_BYTES, field.TYPE_BOOL):
            value = st.booleans() if field.type == field.TYPE_BOOL else st.binary(max_size=4)
        else:
            most = 2**32 - 1 if field.type == field.TYPE_FIXED32 else 2**64 - 1
            value = st.sampled_from([1, 1, 2, 2, 0, 3, most // 4, most])
        repeated = field.name in ("terms", "commands", "voters", "learners")
        values[field.name] = draw(st.lists(value, max_size=2) if repeated else value)
    return values


@settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(any_message(), min_size=8, max_size=12))
def test_only_a_contradicted_commit_lets_a_message_stop_a_replica(form, messages):
    group = form()
    for name in "ab":
        try:
            for fields in messages:
                tell(group[name], "c" if name == "a" else "a", RaftMessage(**fields))
        except ReplicaStoppedError as error:
            assert "committed entry" in str(error)
        assert group[name].commit_index <= group[name].last_index
    group.kill("abc")
