"""Flushes and other jobs that end late, while the replica goes on."""

import math
from dataclasses import replace

import pytest

from tenure_cluster.raft import is_bulk
from tenure_proto.formats import DamagedError
from tenure_proto.v1.raft_pb2 import RaftMessage
from tests.cluster.raft.group import SMALL, numbered
from tests.cluster.raft.knockouts import fails_without
from tests.cluster.raft.script import accept, append, block, record, request_vote, tell
from tests.cluster.raft.test_snapshots import WRITTEN, leave_behind

UNSAVED = replace(SMALL, save_bytes=2**30)
STUCK_S = 1e6


def replies(replica):
    return [message.append_reply.verified_index for _, message in replica.take_messages()]


@pytest.mark.parametrize("slow", "ab")
def test_one_stuck_disk_holds_up_no_commit(form, slow):
    group = form(bounds=UNSAVED)
    group.members[slow].flush_s = STUCK_S
    began = group.clock.now
    group.write(*numbered(10))
    assert group.clock.now - began < 0.05
    assert group.leaders == {1: "a"}
    group.cut_power("abc")
    group.members[slow].flush_s = 0
    group.start()
    assert group.converge() == numbered(10)


@fails_without("own_copy")
def test_a_leader_commits_what_a_majority_has_flushed_and_no_more(form):
    a = form("abcde")["a"]
    first, second = a.propose(b"x"), a.propose(b"y")
    for peer, index in zip("bcd", (second, second, first), strict=True):
        a.receive(peer, accept(1, index))
    a.tick()
    assert a.commit_index == first


@fails_without("own_term")
def test_a_flushed_majority_for_an_earlier_terms_entry_commits_nothing(form):
    group = form("abcde")
    b = group["b"]
    tell(b, "a", append(1, (1, 1), [(1, b"of term 1")]))
    group.kill("a")
    block(group, "request_vote")
    b.peer_down("a")
    group.run_until(lambda: b.term == 2 and b._raft.journal.state_is_durable)
    for voter in "cd":
        b.receive(voter, RaftMessage(term=2, vote={}))
    assert (b.is_leader, b.last_index, b.match_index("b")) == (True, 3, 2)
    for peer, index in zip("cde", (3, 3, 2), strict=True):
        b.receive(peer, accept(2, index))
    b.tick()
    assert b.commit_index == 1


def test_a_reply_waits_for_the_flush_that_has_its_entries_and_for_no_later_one(form):
    b = form()["b"]
    b.receive("a", append(1, (1, 1), [(1, b"x")]))
    flush = b.take_flush()
    b.receive("a", append(1, (1, 2), [(1, b"y")]))
    flush()
    assert (replies(b), b.take_flush()) == ([], None)
    b.flush_done(None)
    assert replies(b) == [2]
    b.flush()
    assert replies(b) == [3]


@fails_without("heartbeat_claims")
def test_a_heartbeat_is_answered_at_once_with_what_is_on_disk(form):
    b = form()["b"]
    b.receive("a", append(1, (1, 1), [(1, b"x")]))
    b.take_flush()
    b.receive("a", append(1, (1, 2)))
    [(_, message)] = b.take_messages()
    assert (message.append_reply.verified_index, message.append_reply.last.index) == (1, 1)


def test_nothing_is_said_in_a_term_that_is_not_on_disk(form):
    b = form()["b"]
    b.receive("c", request_vote(2, (1, 1)))
    b.take_flush()
    b.receive("c", append(2, (1, 1)))
    assert b.take_messages() == []


def test_entries_that_are_replaced_during_their_flush_do_not_count_as_flushed(form):
    group = form()
    b = group["b"]
    b.receive("a", append(1, (1, 1), [(1, b"old"), (1, b"older")]))
    b.take_flush()
    b.receive("c", append(2, (1, 1), [(2, b"new")]))
    b.flush_done(None)
    assert b.match_index("b") == 1
    b.flush()
    group.cut_power("b")
    group.start("b")
    tell(group["b"], "c", append(2, (2, 2), commit_index=2))
    assert group["b"].machine.commands == [b"new"]


def test_a_group_whose_disks_are_all_very_slow_keeps_its_leader_and_serves_reads(form):
    group = form()
    for member in group.members.values():
        member.flush_s = 4
    group.propose("a", b"x")
    group.run(0.1)
    ticket = group["a"].begin_read()
    group.run_until(lambda: group["a"].read_ready(ticket), within_s=0.01)
    group.run_until(lambda: group.confirmed)
    assert group.leaders == {1: "a"}


@pytest.mark.parametrize("flush_s", [0.3, 1, 3])
@pytest.mark.parametrize("names", ["abc", "abcde"])
def test_slow_disks_can_elect_a_leader(form, names, flush_s):
    group = form(names)
    for member in group.members.values():
        member.flush_s = flush_s
    group.kill("a")
    group.write(b"x")
    assert group[group.leader].term <= 3


def test_one_stalled_flush_postpones_an_election_by_only_so_much(form):
    group = form()
    group.isolate("c")
    group.write(b"x")
    group.kill("a")
    group.members["b"].flush_s = 60
    group["b"].receive("a", request_vote(2, (1, 2)))
    group.run(59)
    group.members["b"].flush_s = 0
    group.network.heal()
    group.run_until(lambda: group.leader, within_s=12)


def test_a_leader_with_a_stuck_disk_can_hand_over(form):
    group = form()
    group.members["a"].flush_s = STUCK_S
    group.write(b"x")
    assert group["a"].transfer_leadership("b")
    group.run_until(lambda: group.leader == "b", within_s=0.05)
    group.write(b"y")


@fails_without("save_waits")
def test_the_database_is_never_saved_ahead_of_the_journal(form):
    group = form()
    a = group.members["a"]
    a.flush_s = STUCK_S
    group.write(b"x")
    group.run(6)
    group.cut_power("a")
    a.flush_s = 0
    group.start("a")
    assert a.set_aside == []


def test_a_leader_runs_only_so_far_ahead_of_its_disk(form):
    group = form()
    group.members["a"].flush_s = STUCK_S
    for command in numbered(100):
        group.propose("a", command)
    group.run(1)
    assert 0 < len(group.confirmed) * 100 < SMALL.save_bytes


def test_a_machine_with_room_is_applied_to_while_its_save_is_flushed(form):
    group = form()
    for member in group.members.values():
        member.job_s = STUCK_S
        member.replica.machine.accepts_writes = True
    group.write(*numbered(50))
    assert all(member.job for member in group.running)
    group["a"].machine.accepts_writes = False
    group.propose("a", b"waits")
    group.run(1)
    assert group.confirmed == numbered(50)


def test_a_step_touches_the_disk_only_in_jobs(form):
    """Through rolls, saves, trims, a snapshot and a rebuild."""
    group = leave_behind(form)
    group.start("c")
    for member in group.members.values():
        member.disk.only_in_jobs = True
    group.write(*numbered(40, start=40))
    group.converge()
    group["b"].report_damage(DamagedError("state.db has a bad row"))
    assert group.converge() == numbered(80)
    assert group.members["b"].set_aside == ["damaged-1"]


def installing(form):
    """`c` has a whole snapshot, and the job that switches to it is stuck."""
    group = leave_behind(form)
    group.start("c")
    c = group.members["c"]
    group.run_until(lambda: c.replica._raft.applier.is_installing)
    c.job_s = STUCK_S
    group.run_until(lambda: c.job)
    return group


def test_a_member_acknowledges_entries_while_it_installs_a_snapshot(form):
    group = installing(form)
    group.kill("b")
    group.write(b"x")
    c = group.members["c"]
    assert c.replica.machine.commands == []
    c.job_s = c.job_ends_at = 0
    assert group.converge() == [*WRITTEN, b"x"]


@fails_without("install_first")
def test_a_member_does_not_lead_until_it_has_installed_its_snapshot(form):
    group = installing(form)
    group.kill("b")
    group.write(b"x")
    group.kill("a")
    group.start("b")
    group.run(5)
    assert group.leader is None
    c = group.members["c"]
    c.job_s = c.job_ends_at = 0
    assert group.converge() == [*WRITTEN, b"x"]


@pytest.mark.parametrize("stop", ["stop", "kill", "cut_power"])
def test_an_install_is_finished_after_a_restart(form, stop):
    group = installing(form)
    group.write(b"x")
    getattr(group, stop)("c")
    group.members["c"].job_s = 0
    chunks = record(group, "snapshot_chunk")
    group.start("c")
    assert group.converge() == [*WRITTEN, b"x"]
    assert (chunks, group.members["c"].set_aside) == ([], [])


def test_a_rebuild_waits_for_the_jobs_on_the_old_files(form):
    group = form()
    b = group.members["b"]
    b.flush_s = 1
    group.write(b"x")
    b.replica.report_damage(DamagedError("state.db has a bad row"))
    b.replica.report_damage(DamagedError("state.db has another"))
    group.run(0.5)
    assert (b.set_aside, b.replica.waiting_for) == ([], "setting damaged files aside")
    assert b.flush_ends_at < math.inf
    b.flush_s = 0
    assert group.converge() == [b"x"]
    assert b.set_aside == ["damaged-1"]


def slow_bulk(form, **options):
    """Bulk messages take 3 s, in order."""
    group = form(**options)
    group.network.extra_latency_s = lambda packet: 3 * is_bulk(packet.message)
    return group


def test_a_large_entry_on_a_long_link_is_sent_once_and_deposes_nobody(form):
    group = slow_bulk(form)
    sent = record(group, "append_entries")
    commands = [bytes(3000), b"small, but after it"]
    for command in commands:
        group.propose("a", command)
    ticket = group["a"].begin_read()
    group.run_until(lambda: group["a"].read_ready(ticket), within_s=0.01)
    assert group.converge() == commands
    to_b = [packet.message.append_entries for packet in sent if packet.target == "b"]
    assert [command for request in to_b for command in request.commands] == commands
    assert all(request.bulk for request in to_b if request.commands)
    assert group.leaders == {1: "a"}
    began = group.clock.now
    group.write(b"small again")
    assert group.clock.now - began < 0.01


def test_a_lost_bulk_entry_is_sent_again(form):
    group = slow_bulk(form)
    group.network.admits = lambda packet: not is_bulk(packet.message)
    group.propose("a", bytes(3000))
    group.run(2)
    group.network.heal()
    assert group.converge() == [bytes(3000)]
    assert group.leaders == {1: "a"}
