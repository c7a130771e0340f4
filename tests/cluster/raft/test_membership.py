"""Adding, removing and moving members. `ChangingGroup` checks its invariants throughout."""

import itertools
from dataclasses import replace

import pytest

from tenure_cluster.raft import Goal
from tenure_proto.v1.raft_pb2 import RaftMessage
from tests.cluster.raft.group import SMALL, numbered
from tests.cluster.raft.knockouts import fails_without
from tests.cluster.raft.machine import CHUNK_BYTES
from tests.cluster.raft.script import block, record, request_vote

RATE = 8 * CHUNK_BYTES
NO_HOLD = replace(SMALL, catch_up_hold_bytes=0)
"""No entries are kept for a member that is down, so it needs a snapshot."""


def voters_in_turn(group):
    proposed = [each for by_place in group.proposals.values() for each in by_place.values()]
    return [names for names, _ in itertools.groupby("".join(sorted(c.voters)) for c in proposed)]


@fails_without("announce", match="an unannounced change")
def test_one_node_grows_to_three_and_shrinks_to_another(form):
    group = form("a", spares="bc")
    group.write(*numbered(30))
    group.start("bc")
    group.move("abc")
    group.write(b"on three")
    group.move("c")
    group.kill("ab")
    group.write(b"on c")
    assert group.converge() == [*numbered(30), b"on three", b"on c"]
    assert voters_in_turn(group) == ["a", "ab", "abc", "ac", "c"]


def test_a_leader_that_has_to_go_hands_over_to_the_preferred_voter(form):
    group = form(spares="d")
    group.start("d")
    group.goal = Goal(frozenset("bcd"), preferred="d")
    group.run_until(lambda: group.goal.is_met_by(group.committed))
    assert group.leaders == {1: "a", 2: "d"}
    assert voters_in_turn(group) == ["abc", "abcd", "bcd"]


def test_a_lost_voter_goes_before_its_replacement_comes(form):
    group = form(spares="d")
    group.kill("c")
    group.run(1)
    group.start("d")
    group.move("abd", lost="c")
    assert voters_in_turn(group) == ["abc", "ab", "abd"]


def test_a_voter_can_stay_as_a_learner(form):
    group = form(spares="")
    group.move("ab", learners="c")
    group.write(b"x")
    assert group.converge() == group["c"].machine.commands == [b"x"]


@fails_without("one_change", match="two changes at once")
def test_a_change_waits_until_the_one_before_it_is_committed(form):
    group = form(spares="de")
    group.start("de")
    block(group, "append_reply")
    group.aim("abcde")
    group.run(0.5)
    assert group["a"].configuration.version == 1
    group.network.heal()
    group.move("abcde")


@fails_without("commit_first", match="before a commit in the leader's term")
def test_a_new_leader_changes_nothing_until_it_has_committed_an_entry(form):
    """With announcements its change could not split the group, so only the invariant fails."""
    group = form(spares="d")
    group["a"].transfer_leadership("b")
    group.run_until(lambda: group["b"].term == 2)
    block(group, "append_reply")
    group.aim("abcd")
    group.run(0.5)
    assert (group.leader, group["b"].configuration.version) == ("b", 0)


def leader_with_only_learners(form):
    group = form(spares="de")
    group.start("de")
    group.move("abc", learners="de")
    group.converge()
    group.isolate("b")
    group.isolate("c")
    return group


@fails_without("only_voters_count", match="without a majority of the voters")
def test_learners_commit_nothing(form):
    group = leader_with_only_learners(form)
    group.propose("a", b"x")
    group.run(0.5)
    assert group["d"].last_index == group["a"].last_index
    assert group.confirmed == []


@fails_without("only_voters_count")
def test_learners_confirm_no_read_and_keep_no_leader_in_office(form):
    group = leader_with_only_learners(form)
    ticket = group["a"].begin_read()
    group.run(0.5)
    assert not group["a"].read_ready(ticket)
    group.run(2)
    assert group.leader is None


@fails_without("only_voters_campaign")
def test_a_learner_does_not_campaign(form):
    group = form(spares="d")
    group.start("d")
    group.move("abc", learners="d")
    group.converge()
    group.kill("a")
    group["d"].peer_down("a")
    pre_votes = record(group, "pre_vote")
    group.run(2)
    assert {packet.source for packet in pre_votes} - {"b", "c"} == set()
    assert group.leader in ("b", "c")


@fails_without("undo_configuration", match="outlived its entry")
def test_truncation_undoes_a_configuration(form):
    group = form(spares="")
    group.announce("c", "ab")
    group.isolate("a")
    assert group.take_step("a").voters == set("ab")
    group.run_until(lambda: group.leader in ("b", "c"))
    group.network.heal()
    group.converge()
    assert group["a"].configuration.voters == set("abc")
    group.cut_power("a")
    group.start("a")
    assert group["a"].configuration.voters == set("abc")


def test_a_configuration_is_in_effect_after_a_restart_though_not_committed(form):
    group = form(spares="")
    group.announce("c", "ab")
    group.isolate("a")
    pending = group.take_step("a")
    group.run(0.01)
    group.cut_power("a")
    group.start("a")
    assert group["a"].configuration == pending
    assert group["a"].committed_configuration.voters == set("abc")


def test_a_snapshot_carries_the_configuration(form):
    group = form(spares="d", bounds=NO_HOLD)
    group.members["c"].recorded = group.recorded
    group.kill("c")
    group.start("d")
    group.move("abcd")
    group.write(*numbered(80))
    chunks = record(group, "snapshot_chunk")
    group.start("c")
    group.converge()
    assert chunks
    assert group["c"].configuration == group.committed
    group.cut_power("c")
    group.start("c")
    assert group["c"].configuration == group.committed


@fails_without("ignore_removed")
def test_a_removed_node_with_a_later_term_disturbs_nobody(form):
    group = form(spares="")
    group.members["c"].recorded = group.recorded
    group.isolate("c")
    group["c"].receive("b", request_vote(9, (1, 1)))
    group.move("ab", lost="c")
    group.network.heal()
    group.run(5)
    assert group["c"].term == 9
    assert group.leaders == {1: "a"}


def test_removed_nodes_that_were_once_a_majority_elect_nobody(form):
    group = form(spares="def")
    group.start("def")
    group.move("def")
    group.write(b"x")
    leaders = dict(group.leaders)
    for name in "abc":
        group.members[name].recorded = replace(group.recorded, voters=frozenset("abc"), version=0)
    group.kill("abcdef")
    group.start("abc")
    group.run(5)
    assert group.leaders == leaders


@fails_without("one_electorate")
def test_a_candidate_that_is_told_of_other_voters_counts_no_more_votes(form):
    group = form("abcde", spares="")
    group.isolate("e")
    candidate = group["e"]
    candidate.receive("a", RaftMessage(term=1, timeout_now={}))
    candidate.receive("a", RaftMessage(term=2, vote={}))
    group.members["e"].recorded = replace(group.recorded, voters=frozenset("cde"), version=5)
    candidate.tick()
    assert (candidate.term, candidate.configuration.voters) == (2, set("cde"))
    candidate.receive("b", RaftMessage(term=2, vote={}))
    assert not candidate.is_leader


@fails_without("announcement_held", match="still waiting")
def test_a_learner_that_has_just_died_is_not_promoted(form):
    group = form("a", spares="b")
    group.start("b")
    group.move("a", learners="b")
    group.run(1)
    group.kill("b")
    group.aim("ab")
    group.run(3)
    group.write(b"x")
    assert (group.committed.voters, group.committed.changing) == ({"a"}, "")


@fails_without("durable_term")
def test_a_sole_voter_sends_nothing_in_a_term_that_it_may_forget(form):
    group = form("a", spares="b")
    group.start("b")
    group.move("a", learners="b")
    group.converge()
    group["a"].receive("b", RaftMessage(term=5, newer_term={}))
    group.run(0.1)
    group.members["a"].flush_s = 10
    group.run_until(lambda: group["a"].is_leader)
    group.propose("a", b"forgotten")
    group.run(0.1)
    group.cut_power("a")
    group.members["a"].flush_s = 0
    group.start("a")
    group.write(b"confirmed")
    assert group.converge() == [b"confirmed"]


@pytest.mark.parametrize("version", range(1, 7))
@pytest.mark.parametrize(
    ("victim", "voters"),
    [("a", "bde"), ("c", "abd"), ("d", "abc")],
    ids=["leader", "source", "target"],
)
def test_a_move_ends_though_a_node_is_lost_at_any_step(form, victim, voters, version):
    group = form(spares="de")
    group.write(b"before")
    group.start("de")
    group.aim("abd")
    group.run_until(lambda: group["a"].configuration.version == version)
    group.kill(victim)
    group.run(2)
    group.write(b"after")
    group.move(voters, lost=victim)
    assert group.converge() == [b"before", b"after"]


@pytest.mark.parametrize("victim", "ab")
def test_a_move_ends_though_the_power_fails_at_any_write(form, victim):
    """The only copy moves from `a` to `b`, so the group has one voter, two, and one again."""
    for fuse in itertools.count():
        group = form("a", spares="b", seed=fuse)
        group.write(b"x")
        group.start("b")
        member = group.members[victim]
        member.disk.fuse = fuse
        group.aim("b")
        group.run_until(lambda g=group, m=member: not m.replica or g.goal.is_met_by(g.committed))
        if member.replica:
            break
        group.start(victim)
        group.move("b")
        assert group.converge() == [b"x"]
    assert fuse > 8


def send_snapshot(group, start):
    """Return the chunks that are sent, each with its time."""
    group.write(*numbered(60))
    sent = {}

    def watch(packet):
        if packet.message.HasField("snapshot_chunk"):
            chunk = packet.message.snapshot_chunk
            sent.setdefault((chunk.transfer, chunk.sequence), (group.clock.now, len(chunk.data)))
        return True

    group.network.admits = watch
    start()
    group.converge()
    assert len({transfer for transfer, _ in sent}) == 1
    times, sizes = zip(*sent.values(), strict=True)
    assert sum(sizes) > 3 * RATE
    return [at - times[0] for at in times], sizes


def test_a_learners_snapshot_is_sent_at_the_rate_for_moves(form):
    group = form(spares="d", bounds=replace(SMALL, move_bytes_per_s=RATE))
    group.start("d")
    times, sizes = send_snapshot(group, lambda: group.move("abc", learners="d"))
    due = [sent / RATE for sent in itertools.accumulate(sizes[:-1], initial=0)]
    assert times == pytest.approx(due, abs=0.01)


def test_a_voters_snapshot_is_not_throttled(form):
    group = form(bounds=replace(NO_HOLD, move_bytes_per_s=RATE))
    group.kill("c")
    times, _ = send_snapshot(group, lambda: group.start("c"))
    assert times[-1] < 0.1


def test_writes_are_confirmed_at_once_while_a_throttled_snapshot_is_sent(form):
    group = form(spares="d", bounds=replace(SMALL, move_bytes_per_s=RATE))
    group.write(*numbered(60))
    group.start("d")
    group.aim("abd")
    group.run_until(lambda: group["d"].copied_bytes)
    began_at = group.clock.now
    group.write(*numbered(60, start=60))
    assert group.clock.now - began_at < 0.2
    assert group["d"].copied_bytes and "d" in group.committed.learners
    group.move("abd")
    assert group.converge() == numbered(120)
