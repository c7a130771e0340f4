from tenure_proto.v1 import admin_pb2 as _admin_pb2
from tenure_proto.v1 import log_pb2 as _log_pb2
from tenure_proto.v1 import placement_pb2 as _placement_pb2
from tenure_proto.v1 import raft_pb2 as _raft_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PeerFrame(_message.Message):
    __slots__ = ("hello", "envelopes", "reports", "placement")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    ENVELOPES_FIELD_NUMBER: _ClassVar[int]
    REPORTS_FIELD_NUMBER: _ClassVar[int]
    PLACEMENT_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    envelopes: _containers.RepeatedCompositeFieldContainer[Envelope]
    reports: _containers.RepeatedCompositeFieldContainer[Report]
    placement: _placement_pb2.Placement
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., envelopes: _Optional[_Iterable[_Union[Envelope, _Mapping]]] = ..., reports: _Optional[_Iterable[_Union[Report, _Mapping]]] = ..., placement: _Optional[_Union[_placement_pb2.Placement, _Mapping]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol", "node", "cluster_id", "nodes", "shards", "replicas", "address", "advertised", "added_in")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    ADVERTISED_FIELD_NUMBER: _ClassVar[int]
    ADDED_IN_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    node: str
    cluster_id: str
    nodes: _containers.RepeatedScalarFieldContainer[str]
    shards: int
    replicas: int
    address: str
    advertised: str
    added_in: int
    def __init__(self, protocol: _Optional[int] = ..., node: _Optional[str] = ..., cluster_id: _Optional[str] = ..., nodes: _Optional[_Iterable[str]] = ..., shards: _Optional[int] = ..., replicas: _Optional[int] = ..., address: _Optional[str] = ..., advertised: _Optional[str] = ..., added_in: _Optional[int] = ...) -> None: ...

class Envelope(_message.Message):
    __slots__ = ("shard", "message")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    shard: int
    message: _raft_pb2.RaftMessage
    def __init__(self, shard: _Optional[int] = ..., message: _Optional[_Union[_raft_pb2.RaftMessage, _Mapping]] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("replicas", "disk_nearly_full", "leaving", "max_rules", "holds_rules", "version", "flush_us", "rules", "disk", "placement_version")
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    DISK_NEARLY_FULL_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    MAX_RULES_FIELD_NUMBER: _ClassVar[int]
    HOLDS_RULES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    FLUSH_US_FIELD_NUMBER: _ClassVar[int]
    RULES_FIELD_NUMBER: _ClassVar[int]
    DISK_FIELD_NUMBER: _ClassVar[int]
    PLACEMENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    replicas: _containers.RepeatedCompositeFieldContainer[ReplicaReport]
    disk_nearly_full: bool
    leaving: bool
    max_rules: int
    holds_rules: bool
    version: str
    flush_us: _containers.RepeatedScalarFieldContainer[int]
    rules: int
    disk: _admin_pb2.Disk
    placement_version: int
    def __init__(self, replicas: _Optional[_Iterable[_Union[ReplicaReport, _Mapping]]] = ..., disk_nearly_full: bool = ..., leaving: bool = ..., max_rules: _Optional[int] = ..., holds_rules: bool = ..., version: _Optional[str] = ..., flush_us: _Optional[_Iterable[int]] = ..., rules: _Optional[int] = ..., disk: _Optional[_Union[_admin_pb2.Disk, _Mapping]] = ..., placement_version: _Optional[int] = ...) -> None: ...

class ReplicaReport(_message.Message):
    __slots__ = ("shard", "term", "leading", "applied", "time_ms", "installing", "outbox", "configuration", "copied_bytes")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    LEADING_FIELD_NUMBER: _ClassVar[int]
    APPLIED_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    INSTALLING_FIELD_NUMBER: _ClassVar[int]
    OUTBOX_FIELD_NUMBER: _ClassVar[int]
    CONFIGURATION_FIELD_NUMBER: _ClassVar[int]
    COPIED_BYTES_FIELD_NUMBER: _ClassVar[int]
    shard: int
    term: int
    leading: bool
    applied: int
    time_ms: int
    installing: bool
    outbox: int
    configuration: _raft_pb2.RaftConfiguration
    copied_bytes: int
    def __init__(self, shard: _Optional[int] = ..., term: _Optional[int] = ..., leading: bool = ..., applied: _Optional[int] = ..., time_ms: _Optional[int] = ..., installing: bool = ..., outbox: _Optional[int] = ..., configuration: _Optional[_Union[_raft_pb2.RaftConfiguration, _Mapping]] = ..., copied_bytes: _Optional[int] = ...) -> None: ...

class ConfigureRequest(_message.Message):
    __slots__ = ("cluster_id", "shard", "changes")
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    cluster_id: str
    shard: int
    changes: _containers.RepeatedCompositeFieldContainer[_log_pb2.Configure]
    def __init__(self, cluster_id: _Optional[str] = ..., shard: _Optional[int] = ..., changes: _Optional[_Iterable[_Union[_log_pb2.Configure, _Mapping]]] = ...) -> None: ...

class ConfigureResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class LookupRequest(_message.Message):
    __slots__ = ("request", "shard_ids")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    SHARD_IDS_FIELD_NUMBER: _ClassVar[int]
    request: _admin_pb2.ResolveRequest
    shard_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, request: _Optional[_Union[_admin_pb2.ResolveRequest, _Mapping]] = ..., shard_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class JoinRequest(_message.Message):
    __slots__ = ("node",)
    NODE_FIELD_NUMBER: _ClassVar[int]
    node: str
    def __init__(self, node: _Optional[str] = ...) -> None: ...

class RelayRequest(_message.Message):
    __slots__ = ("cluster_id", "receive")
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    RECEIVE_FIELD_NUMBER: _ClassVar[int]
    cluster_id: str
    receive: _log_pb2.Receive
    def __init__(self, cluster_id: _Optional[str] = ..., receive: _Optional[_Union[_log_pb2.Receive, _Mapping]] = ...) -> None: ...
