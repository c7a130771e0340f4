"""Each defect of the library, shown with its remedy and without it."""

import pickle

import pytest

from tenure_cluster.raft import Bounds
from tenure_proto import limits
from tenure_proto.v1.raft_pb2 import RaftMessage
from tests.cluster.raft.group import numbered
from tests.cluster.raft.knockouts import fails_without
from tests.cluster.raft.script import accept, append, block, record, request_vote, tell


@fails_without("strip_held")
def test_a_late_append_does_not_cut_acknowledged_entries(form):
    b = form()["b"]
    late = append(1, (1, 1), [(1, b"x")])
    tell(b, "a", late)
    tell(b, "a", append(1, (1, 2), [(1, b"y")]))
    tell(b, "a", late)
    assert b.last_index == 3


@fails_without("track_sent")
def test_a_healthy_follower_is_sent_each_entry_once(form):
    group = form()
    sent = record(group, "append_entries")
    for command in numbered(20):
        group.propose("a", command)
        group.run(0.0004)
    group.converge()
    to_b = [packet.message.append_entries for packet in sent if packet.target == "b"]
    assert [command for request in to_b for command in request.commands] == numbered(20)


@fails_without("reply_term")
def test_a_reply_of_an_earlier_term_commits_nothing(form):
    group = form()
    group.stop("abc")
    group.start()
    group.converge()
    a = group["a"]
    index = a.propose(b"x")
    tell(a, "b", accept(a.term - 1, index))
    assert a.commit_index < index


@fails_without("one_vote")
def test_a_repeated_vote_counts_once(form):
    group = form("abcde", start=False)
    block(group, "request_vote")
    group.start()
    a = group["a"]
    group.run_until(lambda: a.term == 1)
    vote = RaftMessage(term=1, vote={})
    tell(a, "b", vote)
    tell(a, "b", vote)
    assert not a.is_leader
    tell(a, "c", vote)
    assert a.is_leader


@pytest.mark.parametrize("names", ["a", "abc", "abcde"])
def test_a_power_cut_just_after_each_confirmation_loses_nothing(form, names):
    group = form(names)
    for command in numbered(8):
        group.write(command)
        group.cut_power(names, tear=True)
        group.start()
    assert group.converge() == numbered(8)


@fails_without("flush")
def test_a_confirmed_write_is_on_disk(form):
    group = form()
    group.write(b"x")
    group.cut_power("abc")
    group.start()
    assert group.converge() == [b"x"]


@fails_without("flush")
def test_a_vote_survives_a_power_cut(form):
    group = form()
    assert "vote" in tell(group["b"], "a", request_vote(2, (1, 1)))
    group.cut_power("b")
    group.start("b")
    assert group["b"].term == 2
    assert "vote" not in tell(group["b"], "c", request_vote(2, (1, 1)))


@fails_without("hold_replies")
def test_a_reply_waits_for_the_flush(form):
    b = form()["b"]
    b.receive("a", append(1, (1, 1), [(1, b"x")]))
    assert b.take_messages() == []
    b.flush()
    assert [message.append_reply.verified_index for _, message in b.take_messages()] == [2]


@fails_without("own_copy")
def test_a_leader_does_not_count_its_own_unflushed_copy(form):
    a = form()["a"]
    index = a.propose(b"x")
    a.receive("b", accept(1, index))
    a.tick()
    assert a.commit_index < index
    a.flush()
    assert a.commit_index == index


@fails_without("verified_commit")
def test_a_follower_commits_only_what_it_has_matched(form):
    b = form()["b"]
    tell(b, "a", append(1, (1, 1), [(1, b"never committed")]))
    tell(b, "c", append(2, (1, 1), commit_index=2))
    assert b.machine.commands == []


@fails_without("pre_vote")
def test_a_returning_member_does_not_depose_the_leader(form):
    group = form()
    group.isolate("c")
    group.run(5)
    group.network.heal()
    group.run(2)
    assert group.leaders == {1: "a"}
    assert group["c"].leader == "a"


@fails_without("step_down")
def test_a_leader_that_is_cut_off_steps_down(form):
    group = form()
    group.isolate("a")
    group.run(1.8)
    assert not group["a"].is_leader


@fails_without("read_round")
def test_a_deposed_leader_serves_no_read(form):
    group = form()
    group.isolate("a")
    group.run_until(lambda: group.leader != "a")
    group.write(b"x")
    a = group["a"]
    assert a.is_leader
    ticket = a.begin_read()
    group.run(0.2)
    assert not a.read_ready(ticket)


@fails_without("no_queue")
def test_a_proposal_is_logged_at_once_and_never_forwarded(form):
    group = form()
    a = group["a"]
    assert a.propose(b"x") == a.last_index
    a.take_messages()
    assert tell(a, "b", append(2, (1, 1), [(2, b"")])) == ["append_reply"]
    with pytest.raises(RuntimeError, match="a does not lead shard 0"):
        a.propose(b"y")


@fails_without("covered_snapshot")
def test_a_repeated_snapshot_does_not_erase_later_entries(form):
    group = form()
    group.kill("c")
    group.run(31)
    group.write(*numbered(40))
    chunks = record(group, "snapshot_chunk")
    group.start("c")
    group.converge()
    group.write(b"later")
    group.converge()
    group.kill("c")
    group.start("c")
    assert chunks
    for chunk in chunks:
        tell(group["c"], "a", chunk.message)
    assert group["c"].last_index == group["a"].last_index


class _Trap:
    def __reduce__(self):
        return pytest.fail, ("a command was unpickled",)


@fails_without("own_apply")
def test_commands_are_only_bytes(form):
    group = form()
    commands = [bytes([kind]) + pickle.dumps(_Trap()) for kind in range(4)] + [b"\x01"]
    group.write(*commands)
    assert group.converge() == commands


@fails_without("whole_entries")
def test_the_largest_entry_arrives_whole_in_one_message(form):
    group = form("ab", bounds=Bounds(save_bytes=2**30, segment_bytes=4096))
    sent = record(group, "append_entries")
    largest = bytes(range(256)) * (limits.MAX_ENTRY_BYTES // 256)
    for command in (b"before", largest, b"after"):
        group.propose("a", command)
    assert [len(each) for each in group.converge()] == [6, limits.MAX_ENTRY_BYTES, 5]
    assert max(packet.message.ByteSize() for packet in sent) < limits.MAX_MESSAGE_BYTES
    with pytest.raises(ValueError, match="exceeds"):
        group["a"].propose(largest + b"!")


@fails_without("rejoin")
def test_a_wiped_member_does_not_elect_a_stale_one(form):
    group = form()
    group.network.sever("a", "c")
    group.write(b"x")
    group.wipe("b")
    group.network.heal()
    block(group, "append_entries")
    group.start("b")
    group.run_until(lambda: not group["b"].waiting_for)
    group.kill("a")
    group.network.heal()
    group.run(5)
    assert group.leader is None
    group.start("a")
    assert group.converge() == [b"x"]


@fails_without("forfeit_vote")
def test_a_wiped_member_does_not_vote_twice_in_a_term(form):
    group = form()
    group.wipe("b")
    block(group, "append_entries")
    group.start("b")
    group.run_until(lambda: not group["b"].waiting_for)
    assert "vote" not in tell(group["b"], "c", request_vote(1, (1, 1)))
    assert "vote" in tell(group["b"], "c", request_vote(2, (1, 1)))


@fails_without("fixed_members")
def test_the_librarys_own_commands_change_no_members(form):
    group = form()
    group.write(b"\x02" + pickle.dumps(["rem", "c"]))
    group.kill("a")
    group.write(b"x")
    assert len(group.converge()) == 2
    assert group["b"].term == 2
