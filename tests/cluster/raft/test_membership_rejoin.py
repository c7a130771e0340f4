"""Members that lose their files while the members change, or have changed."""

from tenure_cluster.raft import accept_loss
from tenure_proto.v1.raft_pb2 import RaftMessage
from tests.cluster.raft.group import numbered
from tests.cluster.raft.knockouts import fails_without

LOST = "intact without all that it had|a leader lacks a commit"


def wipe_and_start(group, name):
    group.wipe(name)
    group.start(name)


def two_voters_and_an_announced_learner(form):
    group = form("ab", spares="c")
    group.start("c")
    group.announce("c", "abc")
    return group


def waits_for_the_other_copy(group, holder):
    """`x` is on `a` and `holder` alone. Wipe the one while the other is away."""
    group.kill(holder)
    group.network.heal()
    wipe_and_start(group, "a")
    group.run(3)
    assert group.leader is None
    assert holder in group["a"].waiting_for.removeprefix("waiting to hear from")
    group.start(holder)
    assert group.converge() == [b"x"]


@fails_without("told_configuration", match=LOST)
def test_a_wiped_member_does_not_take_an_old_configuration_for_the_current_one(form):
    group = form(spares="de")
    group.members["a"].recorded = group.recorded
    group.start("de")
    group.announce("b", "ade")
    group.announce("c", "ade")
    group.move("ade")
    group.converge()
    group.isolate("e")
    group.write(b"x")
    waits_for_the_other_copy(group, "d")


@fails_without("survey_announced", match=LOST)
def test_a_wiped_member_asks_a_learner_that_may_have_been_promoted(form):
    group = two_voters_and_an_announced_learner(form)
    group.members["a"].recorded = group.recorded
    group.isolate("b")
    group.move("abc")
    group.write(b"x")
    waits_for_the_other_copy(group, "c")


@fails_without("survey_pending", match=LOST)
def test_a_wiped_member_heeds_a_configuration_that_no_peer_knows_to_be_committed(form):
    group = form("ab", spares="c")
    group.start("c")
    group.move("ab", learners="c")
    group.converge()
    group.members["a"].recorded = group.recorded
    group.aim("abc")
    group.run_until(lambda: group["b"].configuration.changing)
    group.network.cuts.add(("a", "b"))
    group.move("abc")
    group.write(b"x")
    assert not group["b"].committed_configuration.changing
    waits_for_the_other_copy(group, "c")


@fails_without("survey_announced", match=LOST)
def test_a_wiped_member_that_may_have_been_the_only_voter_needs_an_operator(form):
    group = form("ab", spares="")
    group.announce("b", "a")
    group.members["a"].recorded = group.members["b"].recorded = group.recorded
    group.move("a")
    group.write(b"only on a")
    wipe_and_start(group, "a")
    group.run(3)
    assert group.leader is None
    assert "accept-loss" in group["a"].waiting_for


@fails_without("survey_again")
def test_replies_from_before_a_change_set_no_floor_after_it(form):
    """`g` hears from d, e and f while they lack `x`. Then they get it, and a, b and c leave."""
    group = form("abcdefg", spares="")
    group.network.admits = lambda packet: packet.target not in "def"
    group.write(b"x")
    group.network.admits = lambda packet: not {packet.source, packet.target} & set("abc")
    wipe_and_start(group, "g")
    group.run(0.1)
    group.network.heal()
    group.isolate("g")
    for gone in ("a", "ab", "abc"):
        group.kill(gone)
        group.move(set("abcdefg") - set(gone), lost=gone)
    group.run(1)
    assert group["g"].waiting_for == "waiting to hear from d, e, f"
    group.network.heal()
    assert group.converge() == [b"x"]


@fails_without("survey_strangers", match="still waiting")
def test_a_wiped_member_whose_old_peers_are_gone_learns_from_the_leader(form):
    group = form(spares="de")
    group.members["c"].recorded = group.recorded
    group.start("de")
    group.move("cde")
    group.write(b"x")
    group.retire("a")
    group.retire("b")
    wipe_and_start(group, "c")
    assert group.converge() == [b"x"]


@fails_without("voters_set_floor", match="still waiting")
def test_an_entry_that_only_a_learner_holds_does_not_block_elections(form):
    group = two_voters_and_an_announced_learner(form)
    group.isolate("b")
    group.propose("a", b"never confirmed")
    group.run(0.1)
    group.network.heal()
    wipe_and_start(group, "a")
    assert group.converge() == []


@fails_without("promotion_held", match=LOST)
def test_a_new_voter_counts_only_once_it_holds_its_promotion(form):
    group = two_voters_and_an_announced_learner(form)
    group.isolate("b")
    group.propose("a", b"x")
    group.run(0.1)
    group.isolate("c")
    group.take_step("a")
    group.run(0.1)
    group.network.heal()
    wipe_and_start(group, "a")
    assert group.converge() == []


@fails_without("sound_is_intact", match="still waiting")
def test_a_learner_is_not_announced_while_a_survey_would_count_it_as_lost(form):
    group = form("ab", spares="c")
    group.write(*numbered(20))
    group.start("c")
    last_index = group["a"].last_index

    def all_but_the_last_entries(packet):
        request = packet.message.append_entries
        is_late = request.commands and request.previous.index + len(request.commands) > last_index
        return packet.target != "c" or not is_late

    group.network.admits = all_but_the_last_entries
    group.aim("abc")
    group.run(0.4)
    assert group["c"].last_index > 0 and not group["c"].is_intact
    group.wipe("a")
    group.network.heal()
    group.run(2)
    group.start("a")
    assert group.converge() == numbered(20)


@fails_without("told_configuration")
def test_after_an_accepted_loss_the_survivor_leads_the_members_that_were_recorded(form):
    group = form("abcde", spares="")
    group.isolate("c")
    group.kill("e")
    group.write(b"lost")
    group.move("abcd", lost="e")
    group.run(0.1)
    group.goal = None
    for name in "abd":
        group.wipe(name)
    group.network.heal()
    group.write_off(b"lost")
    group.start("abd")
    for name in "abd":
        group.stop(name)
        accept_loss(group.members[name].directory)
        group.start(name)
    assert group.converge() == []
    assert group[group.leader].configuration == group.recorded


def test_a_group_of_two_gets_its_lost_voter_back_from_an_empty_node(form):
    group = form("a", spares="bc")
    group.write(b"x")
    group.start("bc")
    group.announce("b", "abc")
    group.wipe("b")
    group.take_step("a")
    group.run(3)
    assert group.leader is None
    group.start("b")
    group.move("abc")
    assert group.converge() == [b"x"]


def test_a_wiped_member_stops_waiting_for_a_voter_once_that_is_removed(form):
    group = form("abcde", spares="")
    group.write(b"x")
    group.members["d"].recorded = group.recorded
    group.kill("e")
    wipe_and_start(group, "d")
    group.move("abcd", lost="e")
    assert group.converge() == [b"x"]


def test_a_new_learner_does_not_wait_for_a_voter_that_is_down(form):
    group = form(spares="d")
    group.write(b"x")
    group.kill("c")
    group.start("d")
    group.move("abd")
    assert group.converge() == [b"x"]


@fails_without("vouch_for_learners")
def test_no_leader_vouches_for_a_voter(form):
    """It may have voted for the absent node, in a term that the leader has not heard of."""
    group = form("abcde", spares="")
    group.kill("e")
    wipe_and_start(group, "d")
    group.run(2)
    assert group["d"].waiting_for == "waiting to hear from e"


@fails_without("read_round", match=LOST)
def test_a_deposed_leader_does_not_vouch_for_a_learner_that_has_been_promoted(form):
    group = form(spares="d")
    group.start("d")
    group.move("abc", learners="d")
    group.converge()
    group.goal = None
    group.isolate("a")
    for name in "bc":
        group[name].peer_down("a")
    group.run_until(lambda: group.leader != "a")
    group.aim("abcd")
    group.holds_at = lambda configuration: configuration is group["a"].configuration
    group.run_until(lambda: "d" in group.committed.voters)
    group.write(b"x")
    group.members["d"].recorded = group["a"].configuration
    group.isolate("d")
    group.network.cuts -= {("a", "d"), ("d", "a")}
    wipe_and_start(group, "d")
    group.run(0.5)
    assert group["a"].is_leader
    assert group["d"].waiting_for == "waiting to hear from b, c"


def test_a_member_that_is_shut_out_again_while_it_has_a_leader_goes_on_asking(form):
    group = form(spares="d")
    group.write(b"x")
    group.move("abc", learners="d")
    late = []

    def delay(packet):
        if packet.target == "d" and packet.source != "a":
            late.append(packet)
            return False
        return packet.target != "d" or not packet.message.append_entries.commands

    group.network.admits = delay
    group.start("d")
    group.run_until(lambda: group["d"].leader)
    for packet in late:
        empty = RaftMessage(term=1, survey_reply={"nonce": packet.message.survey_reply.nonce})
        group["d"].receive(packet.source, empty)
    group.network.heal()
    assert group.converge() == [b"x"]


@fails_without("new_group")
def test_empty_members_do_not_found_a_group_whose_members_have_changed(form):
    group = form("a", spares="b")
    group.start("b")
    group.move("ab")
    group.wipe("a")
    group.wipe("b")
    group.start("ab")
    group.run(3)
    assert all("accept-loss" in str(group[name].waiting_for) for name in "ab")


def test_empty_members_found_a_group_only_once_their_host_allows_it(form):
    group = form(start=False)
    for member in group.members.values():
        member.recorded = group.recorded
    group.start()
    group.run(3)
    assert [group[name].waiting_for for name in "abc"] == ["waiting for the catalog"] * 3
    for member in group.members.values():
        member.recorded = None
    assert group.converge() == []
