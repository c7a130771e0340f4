"""When newer rules may be activated, and what a request that needs them is told."""

import pytest

from tenure_cluster.node.peer_status import PeerTable
from tenure_cluster.node.rules_gate import RulesGate
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.peer_pb2 import Report
from tenure_proto.v1.refusal_pb2 import Refusal
from tests.cluster.raft.network import Clock

NEW, OLD = Report(max_rules=2, version="9.9"), Report()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def peers(clock):
    """Nodes a and b are new. Node c is yet to be heard."""
    peers = PeerTable({name: name for name in "abc"}, clock)
    for name in "ab":
        peers.record(name, NEW, connection=1)
    return peers


@pytest.fixture
def gate(peers):
    return RulesGate("a", peers, active=1, hold=None)


def refusal(gate):
    with pytest.raises(RefusedError) as caught:
        gate.require(2, "cancel")
    return caught.value


def test_the_agreed_rules_are_the_lowest_of_all_nodes(peers, gate):
    assert gate.agreed() is None
    peers.record("c", OLD, connection=1)
    assert gate.agreed() == 1
    peers.record("c", Report(max_rules=7), connection=2)
    assert gate.agreed() == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda peers: peers.mark_down("c"),
        lambda peers: peers.connection_closed("c", 1),
        lambda peers: peers.record("c", Report(max_rules=2, leaving=True), connection=1),
    ],
    ids=["unreachable", "hung up", "leaving"],
)
def test_a_node_that_may_be_going_back_holds_the_rules(peers, gate, change):
    peers.record("c", NEW, connection=1)
    assert gate.agreed() == 2
    change(peers)
    assert gate.agreed() == 1


def test_a_silent_node_holds_the_rules(peers, gate, clock):
    peers.record("c", NEW, connection=1)
    clock.now += 2
    for name in "ab":
        peers.record(name, NEW, connection=1)
    assert gate.agreed() == 1


def test_a_late_report_from_a_replaced_process_does_not_count(peers, gate):
    peers.record("c", OLD, connection=3)
    peers.record("c", NEW, connection=1)
    assert gate.agreed() == 1


def test_the_end_of_another_connection_changes_nothing(peers, gate):
    peers.record("c", NEW, connection=1)
    peers.connection_closed("c", 2)
    assert gate.agreed() == 2


def test_a_refusal_names_each_node_that_holds_the_rules_back_and_why(peers, gate):
    peers.record("a", Report(max_rules=1, holds_rules=True), connection=1)
    peers.record("b", OLD, connection=1)
    assert refusal(gate).reason == Refusal.UNSUPPORTED
    assert refusal(gate).message == (
        "cancel needs rules 2 or later, but the cluster runs rules 1: "
        "node a runs with --hold-rules 1; "
        "node b runs version 0.1.0, which knows rules up to 1; "
        "node c has not been heard from"
    )


def test_a_request_is_to_be_retried_while_the_activation_is_under_way(peers, gate):
    peers.record("c", NEW, connection=1)
    assert refusal(gate).reason == Refusal.BUSY
    assert gate.follow(2)
    gate.require(2, "cancel")


def test_a_node_that_is_behind_a_peer_does_not_call_a_request_unsupported(peers, gate):
    assert refusal(gate).reason == Refusal.UNSUPPORTED
    peers.record("b", Report(max_rules=2, rules=2), connection=1)
    assert refusal(gate).reason == Refusal.BUSY


def test_nor_does_a_node_that_is_cut_off(peers, gate):
    peers.mark_down("b")
    assert refusal(gate).reason == Refusal.BUSY


def test_the_rules_stay_active_while_the_catalog_is_rebuilt(gate):
    gate.follow(2)
    assert not gate.follow(1)
    assert gate.active == 2
