from tenure_proto.v1 import commands_pb2 as _commands_pb2
from tenure_proto.v1 import records_pb2 as _records_pb2
from tenure_proto.v1 import settings_pb2 as _settings_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class NodeState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    NODE_STATE_ACTIVE: _ClassVar[NodeState]
    NODE_STATE_RETIRING: _ClassVar[NodeState]
    NODE_STATE_LOST: _ClassVar[NodeState]
NODE_STATE_ACTIVE: NodeState
NODE_STATE_RETIRING: NodeState
NODE_STATE_LOST: NodeState

class StatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StatusResponse(_message.Message):
    __slots__ = ("node", "cluster_id", "nodes", "shards", "catalog", "rules", "replicas", "moves", "placement_version")
    NODE_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    CATALOG_FIELD_NUMBER: _ClassVar[int]
    RULES_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    MOVES_FIELD_NUMBER: _ClassVar[int]
    PLACEMENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    node: str
    cluster_id: str
    nodes: _containers.RepeatedCompositeFieldContainer[NodeStatus]
    shards: _containers.RepeatedCompositeFieldContainer[ShardStatus]
    catalog: ShardStatus
    rules: int
    replicas: int
    moves: _containers.RepeatedCompositeFieldContainer[Move]
    placement_version: int
    def __init__(self, node: _Optional[str] = ..., cluster_id: _Optional[str] = ..., nodes: _Optional[_Iterable[_Union[NodeStatus, _Mapping]]] = ..., shards: _Optional[_Iterable[_Union[ShardStatus, _Mapping]]] = ..., catalog: _Optional[_Union[ShardStatus, _Mapping]] = ..., rules: _Optional[int] = ..., replicas: _Optional[int] = ..., moves: _Optional[_Iterable[_Union[Move, _Mapping]]] = ..., placement_version: _Optional[int] = ...) -> None: ...

class Move(_message.Message):
    __slots__ = ("shard", "arriving", "leaving", "started", "copied_bytes", "waiting_for")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    ARRIVING_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    COPIED_BYTES_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    shard: int
    arriving: _containers.RepeatedScalarFieldContainer[str]
    leaving: _containers.RepeatedScalarFieldContainer[str]
    started: bool
    copied_bytes: int
    waiting_for: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, shard: _Optional[int] = ..., arriving: _Optional[_Iterable[str]] = ..., leaving: _Optional[_Iterable[str]] = ..., started: bool = ..., copied_bytes: _Optional[int] = ..., waiting_for: _Optional[_Iterable[str]] = ...) -> None: ...

class NodeStatus(_message.Message):
    __slots__ = ("name", "addresses", "up", "version", "max_rules", "holds_rules", "disk", "disk_nearly_full", "leaving", "zone", "state")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    UP_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MAX_RULES_FIELD_NUMBER: _ClassVar[int]
    HOLDS_RULES_FIELD_NUMBER: _ClassVar[int]
    DISK_FIELD_NUMBER: _ClassVar[int]
    DISK_NEARLY_FULL_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    ZONE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    name: str
    addresses: _containers.RepeatedScalarFieldContainer[str]
    up: bool
    version: str
    max_rules: int
    holds_rules: bool
    disk: Disk
    disk_nearly_full: bool
    leaving: bool
    zone: str
    state: NodeState
    def __init__(self, name: _Optional[str] = ..., addresses: _Optional[_Iterable[str]] = ..., up: bool = ..., version: _Optional[str] = ..., max_rules: _Optional[int] = ..., holds_rules: bool = ..., disk: _Optional[_Union[Disk, _Mapping]] = ..., disk_nearly_full: bool = ..., leaving: bool = ..., zone: _Optional[str] = ..., state: _Optional[_Union[NodeState, str]] = ...) -> None: ...

class Disk(_message.Message):
    __slots__ = ("size_bytes", "free_bytes")
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    size_bytes: int
    free_bytes: int
    def __init__(self, size_bytes: _Optional[int] = ..., free_bytes: _Optional[int] = ...) -> None: ...

class ShardStatus(_message.Message):
    __slots__ = ("id", "leader", "term", "replicas", "outbox", "learners", "preferred_leader")
    ID_FIELD_NUMBER: _ClassVar[int]
    LEADER_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    OUTBOX_FIELD_NUMBER: _ClassVar[int]
    LEARNERS_FIELD_NUMBER: _ClassVar[int]
    PREFERRED_LEADER_FIELD_NUMBER: _ClassVar[int]
    id: int
    leader: str
    term: int
    replicas: _containers.RepeatedCompositeFieldContainer[ReplicaStatus]
    outbox: int
    learners: _containers.RepeatedCompositeFieldContainer[ReplicaStatus]
    preferred_leader: str
    def __init__(self, id: _Optional[int] = ..., leader: _Optional[str] = ..., term: _Optional[int] = ..., replicas: _Optional[_Iterable[_Union[ReplicaStatus, _Mapping]]] = ..., outbox: _Optional[int] = ..., learners: _Optional[_Iterable[_Union[ReplicaStatus, _Mapping]]] = ..., preferred_leader: _Optional[str] = ...) -> None: ...

class ReplicaStatus(_message.Message):
    __slots__ = ("node", "applied", "installing")
    NODE_FIELD_NUMBER: _ClassVar[int]
    APPLIED_FIELD_NUMBER: _ClassVar[int]
    INSTALLING_FIELD_NUMBER: _ClassVar[int]
    node: str
    applied: int
    installing: bool
    def __init__(self, node: _Optional[str] = ..., applied: _Optional[int] = ..., installing: bool = ...) -> None: ...

class ResolveRequest(_message.Message):
    __slots__ = ("stream", "group", "create", "fresh")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    CREATE_FIELD_NUMBER: _ClassVar[int]
    FRESH_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    create: bool
    fresh: bool
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., create: bool = ..., fresh: bool = ...) -> None: ...

class ResolveResponse(_message.Message):
    __slots__ = ("stream", "group")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    stream: _settings_pb2.StreamInfo
    group: _settings_pb2.GroupInfo
    def __init__(self, stream: _Optional[_Union[_settings_pb2.StreamInfo, _Mapping]] = ..., group: _Optional[_Union[_settings_pb2.GroupInfo, _Mapping]] = ...) -> None: ...

class StreamRequest(_message.Message):
    __slots__ = ("name", "settings")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    name: str
    settings: _settings_pb2.StreamSettings
    def __init__(self, name: _Optional[str] = ..., settings: _Optional[_Union[_settings_pb2.StreamSettings, _Mapping]] = ...) -> None: ...

class DeleteStreamRequest(_message.Message):
    __slots__ = ("name", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    request_id: str
    def __init__(self, name: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class DeleteResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListStreamsRequest(_message.Message):
    __slots__ = ("after", "with_groups", "from_copy")
    AFTER_FIELD_NUMBER: _ClassVar[int]
    WITH_GROUPS_FIELD_NUMBER: _ClassVar[int]
    FROM_COPY_FIELD_NUMBER: _ClassVar[int]
    after: str
    with_groups: bool
    from_copy: bool
    def __init__(self, after: _Optional[str] = ..., with_groups: bool = ..., from_copy: bool = ...) -> None: ...

class ListStreamsResponse(_message.Message):
    __slots__ = ("streams", "has_groups", "groups")
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    HAS_GROUPS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    streams: _containers.RepeatedCompositeFieldContainer[_settings_pb2.StreamInfo]
    has_groups: bool
    groups: _containers.RepeatedCompositeFieldContainer[_settings_pb2.GroupInfo]
    def __init__(self, streams: _Optional[_Iterable[_Union[_settings_pb2.StreamInfo, _Mapping]]] = ..., has_groups: bool = ..., groups: _Optional[_Iterable[_Union[_settings_pb2.GroupInfo, _Mapping]]] = ...) -> None: ...

class GroupRequest(_message.Message):
    __slots__ = ("stream", "name", "settings")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    stream: str
    name: str
    settings: _settings_pb2.GroupSettings
    def __init__(self, stream: _Optional[str] = ..., name: _Optional[str] = ..., settings: _Optional[_Union[_settings_pb2.GroupSettings, _Mapping]] = ...) -> None: ...

class DeleteGroupRequest(_message.Message):
    __slots__ = ("stream", "name", "request_id")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    stream: str
    name: str
    request_id: str
    def __init__(self, stream: _Optional[str] = ..., name: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class ListGroupsRequest(_message.Message):
    __slots__ = ("stream",)
    STREAM_FIELD_NUMBER: _ClassVar[int]
    stream: str
    def __init__(self, stream: _Optional[str] = ...) -> None: ...

class ListGroupsResponse(_message.Message):
    __slots__ = ("groups",)
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[_settings_pb2.GroupInfo]
    def __init__(self, groups: _Optional[_Iterable[_Union[_settings_pb2.GroupInfo, _Mapping]]] = ...) -> None: ...

class LedgerRequest(_message.Message):
    __slots__ = ("stream", "group", "shard", "with_oldest")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    WITH_OLDEST_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    shard: int
    with_oldest: bool
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., shard: _Optional[int] = ..., with_oldest: bool = ...) -> None: ...

class Ledger(_message.Message):
    __slots__ = ("published", "ready", "delayed", "inflight", "completed", "dead", "discarded", "oldest_ready_at_ms", "expired", "consumers")
    PUBLISHED_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    DELAYED_FIELD_NUMBER: _ClassVar[int]
    INFLIGHT_FIELD_NUMBER: _ClassVar[int]
    COMPLETED_FIELD_NUMBER: _ClassVar[int]
    DEAD_FIELD_NUMBER: _ClassVar[int]
    DISCARDED_FIELD_NUMBER: _ClassVar[int]
    OLDEST_READY_AT_MS_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_FIELD_NUMBER: _ClassVar[int]
    CONSUMERS_FIELD_NUMBER: _ClassVar[int]
    published: int
    ready: int
    delayed: int
    inflight: int
    completed: int
    dead: int
    discarded: int
    oldest_ready_at_ms: int
    expired: int
    consumers: int
    def __init__(self, published: _Optional[int] = ..., ready: _Optional[int] = ..., delayed: _Optional[int] = ..., inflight: _Optional[int] = ..., completed: _Optional[int] = ..., dead: _Optional[int] = ..., discarded: _Optional[int] = ..., oldest_ready_at_ms: _Optional[int] = ..., expired: _Optional[int] = ..., consumers: _Optional[int] = ...) -> None: ...

class LedgersRequest(_message.Message):
    __slots__ = ("shard", "groups")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    shard: int
    groups: _containers.RepeatedCompositeFieldContainer[GroupName]
    def __init__(self, shard: _Optional[int] = ..., groups: _Optional[_Iterable[_Union[GroupName, _Mapping]]] = ...) -> None: ...

class GroupName(_message.Message):
    __slots__ = ("stream", "group")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ...) -> None: ...

class LedgersResponse(_message.Message):
    __slots__ = ("ledgers",)
    class LedgersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: Ledger
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[Ledger, _Mapping]] = ...) -> None: ...
    LEDGERS_FIELD_NUMBER: _ClassVar[int]
    ledgers: _containers.MessageMap[int, Ledger]
    def __init__(self, ledgers: _Optional[_Mapping[int, Ledger]] = ...) -> None: ...

class DeadLettersRequest(_message.Message):
    __slots__ = ("stream", "group", "shard", "cursor")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    shard: int
    cursor: _commands_pb2.Cursor
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., shard: _Optional[int] = ..., cursor: _Optional[_Union[_commands_pb2.Cursor, _Mapping]] = ...) -> None: ...

class DeadLettersResponse(_message.Message):
    __slots__ = ("letters", "cursor")
    LETTERS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    letters: _containers.RepeatedCompositeFieldContainer[DeadLetter]
    cursor: _commands_pb2.Cursor
    def __init__(self, letters: _Optional[_Iterable[_Union[DeadLetter, _Mapping]]] = ..., cursor: _Optional[_Union[_commands_pb2.Cursor, _Mapping]] = ...) -> None: ...

class DeadLetter(_message.Message):
    __slots__ = ("shard", "offset", "attempts", "reason", "died_at_ms", "traceback")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    DIED_AT_MS_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    shard: int
    offset: int
    attempts: int
    reason: str
    died_at_ms: int
    traceback: str
    def __init__(self, shard: _Optional[int] = ..., offset: _Optional[int] = ..., attempts: _Optional[int] = ..., reason: _Optional[str] = ..., died_at_ms: _Optional[int] = ..., traceback: _Optional[str] = ...) -> None: ...

class LocateRequest(_message.Message):
    __slots__ = ("stream", "group", "shard", "offset")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    shard: int
    offset: int
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., shard: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class Location(_message.Message):
    __slots__ = ("state", "attempts", "holder", "deadline_ms", "reason", "shard", "offset", "traceback", "expires_ms", "published_ms")
    STATE_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_MS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_MS_FIELD_NUMBER: _ClassVar[int]
    PUBLISHED_MS_FIELD_NUMBER: _ClassVar[int]
    state: _records_pb2.State
    attempts: int
    holder: str
    deadline_ms: int
    reason: str
    shard: int
    offset: int
    traceback: str
    expires_ms: int
    published_ms: int
    def __init__(self, state: _Optional[_Union[_records_pb2.State, str]] = ..., attempts: _Optional[int] = ..., holder: _Optional[str] = ..., deadline_ms: _Optional[int] = ..., reason: _Optional[str] = ..., shard: _Optional[int] = ..., offset: _Optional[int] = ..., traceback: _Optional[str] = ..., expires_ms: _Optional[int] = ..., published_ms: _Optional[int] = ...) -> None: ...

class SweepRequest(_message.Message):
    __slots__ = ("sweep", "shard")
    SWEEP_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    sweep: _commands_pb2.Sweep
    shard: int
    def __init__(self, sweep: _Optional[_Union[_commands_pb2.Sweep, _Mapping]] = ..., shard: _Optional[int] = ...) -> None: ...

class BackupRequest(_message.Message):
    __slots__ = ("shard", "copy_id", "sequence", "begun")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    COPY_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    BEGUN_FIELD_NUMBER: _ClassVar[int]
    shard: int
    copy_id: int
    sequence: int
    begun: bool
    def __init__(self, shard: _Optional[int] = ..., copy_id: _Optional[int] = ..., sequence: _Optional[int] = ..., begun: bool = ...) -> None: ...

class BackupResponse(_message.Message):
    __slots__ = ("chunk",)
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    def __init__(self, chunk: _Optional[bytes] = ...) -> None: ...
