"""All that the core needs from outside: a clock, a wake-up, unary calls and links.

The core runs on one thread. A transport calls back on that thread, and never from inside one of
its own methods. The two drivers implement it over gRPC, and the simulator over its own network.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from google.protobuf.message import Message as Proto

from tenure._types.failures import Failure
from tenure_proto.v1 import admin_pb2, broker_pb2, jobs_pb2, records_pb2, settings_pb2
from tenure_proto.v1.cluster_pb2 import PlacementChanged
from tenure_proto.v1.link_pb2 import ClientFrame, ServerFrame

Reply = TypeVar("Reply", bound=Proto)

SPARE_MARK = "#"
"""`HOST:PORT#2` names a second connection to HOST:PORT, and so on. See `net.endpoints`."""


def dialled(address: str) -> str:
    """The HOST:PORT of a connection."""
    return address.partition(SPARE_MARK)[0]


@dataclass(frozen=True, slots=True)
class Rpc(Generic[Reply]):
    """A unary method."""

    service: str
    method: str
    reply: type[Reply]
    changes: bool = False
    """It changes something, so an attempt that gets no answer leaves the outcome unknown."""
    long_polls: bool = False
    """The node may hold its answer back until there is something to say."""


STATUS = Rpc("Admin", "Status", admin_pb2.StatusResponse)
RESOLVE = Rpc("Admin", "Resolve", admin_pb2.ResolveResponse)
DECLARE_STREAM = Rpc("Admin", "DeclareStream", settings_pb2.StreamInfo, changes=True)
UPDATE_STREAM = Rpc("Admin", "UpdateStream", settings_pb2.StreamInfo, changes=True)
DELETE_STREAM = Rpc("Admin", "DeleteStream", admin_pb2.DeleteResponse, changes=True)
LIST_STREAMS = Rpc("Admin", "ListStreams", admin_pb2.ListStreamsResponse)
DECLARE_GROUP = Rpc("Admin", "DeclareGroup", settings_pb2.GroupInfo, changes=True)
UPDATE_GROUP = Rpc("Admin", "UpdateGroup", settings_pb2.GroupInfo, changes=True)
DELETE_GROUP = Rpc("Admin", "DeleteGroup", admin_pb2.DeleteResponse, changes=True)
LIST_GROUPS = Rpc("Admin", "ListGroups", admin_pb2.ListGroupsResponse)
GET_LEDGER = Rpc("Admin", "GetLedger", admin_pb2.Ledger)
LIST_DEAD_LETTERS = Rpc("Admin", "ListDeadLetters", admin_pb2.DeadLettersResponse)
LOCATE = Rpc("Admin", "Locate", admin_pb2.Location)
READ = Rpc("Broker", "Read", records_pb2.Record)
FETCH = Rpc("Broker", "Fetch", broker_pb2.FetchResponse, long_polls=True)
DECLARE_LIMITED_GROUP = Rpc("Jobs", "DeclareGroup", settings_pb2.GroupInfo, changes=True)
UPDATE_LIMITED_GROUP = Rpc("Jobs", "UpdateGroup", settings_pb2.GroupInfo, changes=True)
DECLARE_SCHEDULE = Rpc("Jobs", "DeclareSchedule", jobs_pb2.Schedule, changes=True)
DELETE_SCHEDULE = Rpc("Jobs", "DeleteSchedule", admin_pb2.DeleteResponse, changes=True)
LIST_SCHEDULES = Rpc("Jobs", "ListSchedules", jobs_pb2.SchedulesResponse)
GET_RESULT = Rpc("Jobs", "GetResult", jobs_pb2.ResultResponse, long_polls=True)
FIND = Rpc("Jobs", "Find", admin_pb2.Location)
PEEK = Rpc("Jobs", "Peek", jobs_pb2.PeekResponse)
SEARCH_DEAD_LETTERS = Rpc("Jobs", "SearchDeadLetters", admin_pb2.DeadLettersResponse)
COUNT_DEAD_LETTERS = Rpc("Jobs", "CountDeadLetters", jobs_pb2.DeadLetterCounts)
LIST_CONSUMERS = Rpc("Jobs", "ListConsumers", jobs_pb2.ConsumersResponse)
GET_STREAM_SIZES = Rpc("Jobs", "GetStreamSizes", jobs_pb2.StreamSizesResponse)
ADD_NODE = Rpc("Cluster", "AddNode", PlacementChanged, changes=True)
UPDATE_NODE = Rpc("Cluster", "UpdateNode", PlacementChanged, changes=True)
REMOVE_NODE = Rpc("Cluster", "RemoveNode", PlacementChanged, changes=True)
UPDATE_CLUSTER = Rpc("Cluster", "UpdateCluster", PlacementChanged, changes=True)
CANCEL_MOVES = Rpc("Cluster", "CancelMoves", PlacementChanged, changes=True)


class Call(Protocol):
    def cancel(self) -> object:
        """End the call. The core ignores whatever it still reports."""


class LinkCall(Call, Protocol):
    def send(self, frame: ClientFrame) -> None: ...


class Transport(Protocol):
    def now(self) -> float:
        """Monotonic seconds."""

    def wake(self) -> None:
        """Call `Scheduler.run` soon."""

    def call(
        self, address: str, rpc: Rpc[Reply], request: Proto, done: Callable[[Reply | Failure], None]
    ) -> Call:
        """Start a unary call. It has no deadline: the core cancels it."""

    def link(
        self, address: str, receive: Callable[[ServerFrame], None], ended: Callable[[Failure], None]
    ) -> LinkCall:
        """Start a Broker.Link."""

    def is_connected(self, address: str) -> bool:
        """Whether the address has a live connection. If not, the next call silently makes one."""

    def redial(self, address: str) -> None:
        """Use a new connection for later calls and links. Those under way keep the old one."""
