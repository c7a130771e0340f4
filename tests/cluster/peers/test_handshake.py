"""Whose placement a node believes."""

from dataclasses import replace

import pytest

from tenure_cluster.config.data_dir import Identity
from tenure_cluster.config.formation import Formation
from tenure_cluster.config.placement import Member, Placement
from tenure_cluster.errors import StartError
from tenure_cluster.node.peer_status import PeerTable
from tenure_cluster.node.placement_view import PlacementView
from tenure_cluster.peers.handshake import Handshake
from tenure_proto.refusals import RefusedError

THREE = Formation(("a", "b", "c"), shards=1, replicas=3)
ONE = Formation(("a",), shards=1, replicas=1)
CHANGED = replace(Placement.of(THREE, {}), version=7)


def node(name, formation, cluster_id, placement, *, intact=True):
    view = PlacementView(name, placement, lambda: intact)
    peers = PeerTable(placement.addresses, lambda: 0.0)
    return Handshake(Identity(name, formation, cluster_id), view, peers, has_tls=False), view


@pytest.mark.parametrize(
    ("cluster_id", "intact", "version"), [("", False, 7), ("", True, 0), ("old", True, 7)]
)
def test_a_node_that_has_founded_a_catalog_believes_no_peer_until_it_has_its_id(
    cluster_id, intact, version
):
    a, view = node("a", THREE, cluster_id, Placement.of(THREE, {}), intact=intact)
    b, _ = node("b", THREE, "old", CHANGED)
    a.check(b.greeting())
    assert view.current.version == version


def test_an_open_stream_is_no_longer_read_once_its_name_is_another_nodes():
    a, view = node("a", THREE, "old", CHANGED)
    greeting = node("b", THREE, "old", CHANGED)[0].greeting()
    a.check(greeting)
    assert a.is_from_peer(greeting.hello)

    members = {**CHANGED.members, "b": Member("elsewhere:1", added_in=9)}
    view.learn(replace(CHANGED, version=9, members=members))
    assert not a.is_from_peer(greeting.hello)


def test_a_lone_node_stops_once_half_of_another_cluster_counts_on_it(tmp_path):
    a, view = node("a", ONE, "", Placement.of(ONE, {}), intact=False)
    for name in "bbc":
        a.check_data_dir(tmp_path)
        peer, _ = node(name, ONE, "old", CHANGED)
        with pytest.raises(RefusedError, match="runs alone"):
            a.check(peer.greeting())
    assert view.current.version == 0
    with pytest.raises(StartError, match="start it with --join"):
        a.check_data_dir(tmp_path)
