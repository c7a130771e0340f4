"""How a node with an empty data directory asks a running cluster to take it in."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import grpc

from tenure_cluster.config.data_dir import Identity
from tenure_cluster.config.formation import Formation
from tenure_cluster.config.placement import Placement, is_well_formed
from tenure_cluster.errors import StartError
from tenure_cluster.peers.transport import CHANNEL_OPTIONS
from tenure_cluster.security.tls import Tls
from tenure_proto._statuses import refusal_of
from tenure_proto.v1.peer_pb2 import JoinRequest, PeerFrame
from tenure_proto.v1.refusal_pb2 import Refusal

JOIN_TIMEOUT_S = 10.0
_CALL_TIMEOUT_S = 1.0
_PAUSE_S = 0.2


class Admitted(NamedTuple):
    identity: Identity
    placement: Placement


def join(name: str, addresses: Sequence[str], tls: Tls | None) -> Admitted:
    """Keep asking for a while, since the node that is asked may not yet know the name."""
    give_up_at = time.monotonic() + JOIN_TIMEOUT_S
    while True:
        try:
            return ask_once(name, addresses, tls)
        except StartError:
            if time.monotonic() > give_up_at:
                raise
        time.sleep(_PAUSE_S)


def ask_once(name: str, addresses: Sequence[str], tls: Tls | None) -> Admitted:
    """Ask all the addresses at once, and take the newest answer."""
    with ThreadPoolExecutor(len(addresses)) as threads:
        answers = list(threads.map(partial(_ask, name, tls), addresses))
    admitted = [answer for answer in answers if isinstance(answer, Admitted)]
    if not admitted:
        raise StartError(f"cannot join: {'; '.join(dict.fromkeys(map(str, answers)))}")
    return max(admitted, key=lambda each: each.placement.version)


def _ask(name: str, tls: Tls | None, address: str) -> Admitted | str:
    """Return the answer, or why there is none."""
    if tls is None:
        channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
    else:
        channel = grpc.secure_channel(tls.peer_address(address), tls.as_peer(), CHANNEL_OPTIONS)
    with channel:
        call = channel.unary_unary(
            "/tenure.v1.Peer/Join", JoinRequest.SerializeToString, PeerFrame.FromString
        )
        try:
            frame: PeerFrame = call(JoinRequest(node=name), timeout=_CALL_TIMEOUT_S)
        except grpc.RpcError as error:
            return _explain(name, address, error, has_tls=tls is not None)
    hello = frame.hello
    if not is_well_formed(frame.placement):
        return f"{address} gave no placement"
    formation = Formation(tuple(hello.nodes), hello.shards, hello.replicas)
    return Admitted(
        Identity(name, formation, hello.cluster_id), Placement.from_wire(frame.placement)
    )


def _explain(name: str, address: str, error: grpc.RpcError, *, has_tls: bool) -> str:
    refusal = refusal_of(error)
    if refusal is None and error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return f"{address} is not a node that can be joined; upgrade the cluster first"
    if refusal is None:
        # A cluster and a node that differ in their use of TLS cannot hear each other either.
        how = "with TLS" if has_tls else "without TLS"
        return f"no node answers at {address} {how} ({error.details()})"
    if refusal.reason in (Refusal.NOT_FOUND, Refusal.PERMISSION_DENIED):
        return f"{refusal.message}; first run: tenure node add {name} HOST:PORT"
    return refusal.message
