"""The real enrolment of a starting node, with its calls of `Peer.Join` made in memory."""

from collections.abc import Sequence
from contextlib import closing

import pytest

from tenure_cluster.config.data_dir import DataDirectory, Identity
from tenure_cluster.config.formation import Formation
from tenure_cluster.config.placement import Placement
from tenure_cluster.errors import StartError
from tenure_cluster.server import joining
from tenure_cluster.server.enrolment import enrol
from tenure_cluster.settings import Settings
from tenure_proto.v1.peer_pb2 import PeerFrame

_UNANSWERED_CHANCE = 0.5
"""So a node often joins by a placement that is not the newest, and a founder sometimes by none."""


def enrol_machine(machine) -> Identity:
    """Raise `StartError` if it must join and cannot, or has been removed."""
    formation, wires = machine.formation, machine.wires

    def ask(name: str, addresses: Sequence[str], _: None) -> joining.Admitted:
        asked = [each for each in map(wires.at, addresses) if each and machine.reaches(each)]
        answers = [
            answer
            for each in asked
            if (answer := each.process.answer_join(name))
            and not (answer.placement.version and machine.rng.random() < _UNANSWERED_CHANCE)
        ]
        if not answers:
            raise StartError("cannot join")
        return _admitted(name, max(answers, key=lambda answer: answer.placement.version))

    members = machine.witness.members.placement.addresses.values()
    settings = Settings(
        node=machine.name,
        peers=machine.peers,
        join=() if machine.peers else tuple(members),
        shards=formation.shards,
        replicas=formation.replicas,
    )
    with pytest.MonkeyPatch.context() as patch, closing(DataDirectory(machine.directory)) as files:
        patch.setattr(joining, "join", ask)
        patch.setattr(joining, "ask_once", ask)
        identity, _ = enrol(files, settings, None)
    return identity


def _admitted(name: str, answer: PeerFrame) -> joining.Admitted:
    hello = answer.hello
    formation = Formation(tuple(hello.nodes), hello.shards, hello.replicas)
    identity = Identity(name, formation, hello.cluster_id)
    return joining.Admitted(identity, Placement.from_wire(answer.placement))
