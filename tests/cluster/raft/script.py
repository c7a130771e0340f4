"""Messages for a test that plays a replica's peer, and taps on the network."""

from collections.abc import Sequence

from tenure_cluster.raft import Replica
from tenure_proto.v1.raft_pb2 import RaftMessage
from tests.cluster.raft.group import Group
from tests.cluster.raft.network import Packet


def append(
    term: int,
    after: tuple[int, int],
    entries: Sequence[tuple[int, bytes]] = (),
    commit_index: int = 0,
) -> RaftMessage:
    """`after` is a term and an index; each entry is a term and a command."""
    request = RaftMessage.AppendEntries(
        previous={"term": after[0], "index": after[1]},
        terms=[entry_term for entry_term, _ in entries],
        commands=[command for _, command in entries],
        commit_index=commit_index,
    )
    return RaftMessage(term=term, append_entries=request)


def accept(term: int, verified_index: int) -> RaftMessage:
    return RaftMessage(term=term, append_reply={"accepted": True, "verified_index": verified_index})


def request_vote(term: int, last: tuple[int, int]) -> RaftMessage:
    return RaftMessage(term=term, request_vote={"last": {"term": last[0], "index": last[1]}})


def tell(replica: Replica, peer: str, message: RaftMessage) -> list[str]:
    """Deliver a message, take a step, and return the kinds of message that the peer is sent."""
    replica.receive(peer, message)
    replica.tick()
    while replica.take_job():
        replica.job_done(None)
    replica.flush()
    list(replica.apply())
    return [sent.WhichOneof("body") for to, sent in replica.take_messages() if to == peer]


def record(group: Group, kind: str) -> list[Packet[RaftMessage]]:
    """Return a list that gathers each message of a kind as it is sent."""
    packets, admits = [], group.network.admits

    def watch(packet: Packet[RaftMessage]) -> bool:
        if packet.message.HasField(kind):
            packets.append(packet)
        return admits(packet)

    group.network.admits = watch
    return packets


def block(group: Group, *kinds: str) -> None:
    group.network.admits = lambda packet: packet.message.WhichOneof("body") not in kinds
