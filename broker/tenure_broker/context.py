"""What the streams and groups of one shard share."""

from dataclasses import dataclass

from tenure_broker.decoded import DecodedCache
from tenure_broker.leases import Leases
from tenure_broker.lines import Lines
from tenure_broker.sieve import Sieve
from tenure_broker.store import Store
from tenure_proto.v1.state_pb2 import ShardState


@dataclass(frozen=True, slots=True)
class Context:
    shard_id: int
    store: Store
    state: ShardState
    """Among other things, the time of the entry being applied."""
    leases: Leases
    lines: Lines
    sieve: Sieve
    decoded: DecodedCache
