from tenure_proto.v1 import settings_pb2 as _settings_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ShardState(_message.Message):
    __slots__ = ("time_ms", "wall_ms", "salt", "catalog_version", "leases_granted", "session_uses", "has_garbage", "is_migrating", "migrated_group_id", "id_index", "seeks", "outbox_sequence", "dropped_hand_ons", "schedules", "session_salt")
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    WALL_MS_FIELD_NUMBER: _ClassVar[int]
    SALT_FIELD_NUMBER: _ClassVar[int]
    CATALOG_VERSION_FIELD_NUMBER: _ClassVar[int]
    LEASES_GRANTED_FIELD_NUMBER: _ClassVar[int]
    SESSION_USES_FIELD_NUMBER: _ClassVar[int]
    HAS_GARBAGE_FIELD_NUMBER: _ClassVar[int]
    IS_MIGRATING_FIELD_NUMBER: _ClassVar[int]
    MIGRATED_GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    ID_INDEX_FIELD_NUMBER: _ClassVar[int]
    SEEKS_FIELD_NUMBER: _ClassVar[int]
    OUTBOX_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    DROPPED_HAND_ONS_FIELD_NUMBER: _ClassVar[int]
    SCHEDULES_FIELD_NUMBER: _ClassVar[int]
    SESSION_SALT_FIELD_NUMBER: _ClassVar[int]
    time_ms: int
    wall_ms: int
    salt: int
    catalog_version: int
    leases_granted: int
    session_uses: int
    has_garbage: bool
    is_migrating: bool
    migrated_group_id: int
    id_index: IdIndexState
    seeks: int
    outbox_sequence: int
    dropped_hand_ons: int
    schedules: int
    session_salt: int
    def __init__(self, time_ms: _Optional[int] = ..., wall_ms: _Optional[int] = ..., salt: _Optional[int] = ..., catalog_version: _Optional[int] = ..., leases_granted: _Optional[int] = ..., session_uses: _Optional[int] = ..., has_garbage: bool = ..., is_migrating: bool = ..., migrated_group_id: _Optional[int] = ..., id_index: _Optional[_Union[IdIndexState, _Mapping]] = ..., seeks: _Optional[int] = ..., outbox_sequence: _Optional[int] = ..., dropped_hand_ons: _Optional[int] = ..., schedules: _Optional[int] = ..., session_salt: _Optional[int] = ...) -> None: ...

class OutboxQueue(_message.Message):
    __slots__ = ("target", "records", "size_bytes")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    target: _settings_pb2.Target
    records: int
    size_bytes: int
    def __init__(self, target: _Optional[_Union[_settings_pb2.Target, _Mapping]] = ..., records: _Optional[int] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class ScheduleState(_message.Message):
    __slots__ = ("info", "next_ms", "last_ms", "due_ms")
    INFO_FIELD_NUMBER: _ClassVar[int]
    NEXT_MS_FIELD_NUMBER: _ClassVar[int]
    LAST_MS_FIELD_NUMBER: _ClassVar[int]
    DUE_MS_FIELD_NUMBER: _ClassVar[int]
    info: _settings_pb2.ScheduleInfo
    next_ms: int
    last_ms: int
    due_ms: int
    def __init__(self, info: _Optional[_Union[_settings_pb2.ScheduleInfo, _Mapping]] = ..., next_ms: _Optional[int] = ..., last_ms: _Optional[int] = ..., due_ms: _Optional[int] = ...) -> None: ...

class IdIndexState(_message.Message):
    __slots__ = ("salt", "ids", "top_entries", "levels")
    class Level(_message.Message):
        __slots__ = ("entries", "merged")
        ENTRIES_FIELD_NUMBER: _ClassVar[int]
        MERGED_FIELD_NUMBER: _ClassVar[int]
        entries: int
        merged: int
        def __init__(self, entries: _Optional[int] = ..., merged: _Optional[int] = ...) -> None: ...
    SALT_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    TOP_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    salt: int
    ids: int
    top_entries: int
    levels: _containers.RepeatedCompositeFieldContainer[IdIndexState.Level]
    def __init__(self, salt: _Optional[int] = ..., ids: _Optional[int] = ..., top_entries: _Optional[int] = ..., levels: _Optional[_Iterable[_Union[IdIndexState.Level, _Mapping]]] = ...) -> None: ...

class IdLogState(_message.Message):
    __slots__ = ("first", "end", "oldest_ms")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    OLDEST_MS_FIELD_NUMBER: _ClassVar[int]
    first: int
    end: int
    oldest_ms: int
    def __init__(self, first: _Optional[int] = ..., end: _Optional[int] = ..., oldest_ms: _Optional[int] = ...) -> None: ...

class StreamState(_message.Message):
    __slots__ = ("info", "first", "end", "first_bytes", "end_bytes", "oldest_end", "oldest_time_ms", "latest_wall_ms", "delaying_end", "oldest_id_ms", "due_ms", "turn", "groups", "waiting_bytes", "reserved_bytes", "id_log", "logged_from", "prioritized_end", "received")
    INFO_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    FIRST_BYTES_FIELD_NUMBER: _ClassVar[int]
    END_BYTES_FIELD_NUMBER: _ClassVar[int]
    OLDEST_END_FIELD_NUMBER: _ClassVar[int]
    OLDEST_TIME_MS_FIELD_NUMBER: _ClassVar[int]
    LATEST_WALL_MS_FIELD_NUMBER: _ClassVar[int]
    DELAYING_END_FIELD_NUMBER: _ClassVar[int]
    OLDEST_ID_MS_FIELD_NUMBER: _ClassVar[int]
    DUE_MS_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    WAITING_BYTES_FIELD_NUMBER: _ClassVar[int]
    RESERVED_BYTES_FIELD_NUMBER: _ClassVar[int]
    ID_LOG_FIELD_NUMBER: _ClassVar[int]
    LOGGED_FROM_FIELD_NUMBER: _ClassVar[int]
    PRIORITIZED_END_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    info: _settings_pb2.StreamInfo
    first: int
    end: int
    first_bytes: int
    end_bytes: int
    oldest_end: int
    oldest_time_ms: int
    latest_wall_ms: int
    delaying_end: int
    oldest_id_ms: int
    due_ms: int
    turn: int
    groups: _containers.RepeatedCompositeFieldContainer[GroupState]
    waiting_bytes: int
    reserved_bytes: int
    id_log: IdLogState
    logged_from: int
    prioritized_end: int
    received: _containers.RepeatedCompositeFieldContainer[HighWaterMark]
    def __init__(self, info: _Optional[_Union[_settings_pb2.StreamInfo, _Mapping]] = ..., first: _Optional[int] = ..., end: _Optional[int] = ..., first_bytes: _Optional[int] = ..., end_bytes: _Optional[int] = ..., oldest_end: _Optional[int] = ..., oldest_time_ms: _Optional[int] = ..., latest_wall_ms: _Optional[int] = ..., delaying_end: _Optional[int] = ..., oldest_id_ms: _Optional[int] = ..., due_ms: _Optional[int] = ..., turn: _Optional[int] = ..., groups: _Optional[_Iterable[_Union[GroupState, _Mapping]]] = ..., waiting_bytes: _Optional[int] = ..., reserved_bytes: _Optional[int] = ..., id_log: _Optional[_Union[IdLogState, _Mapping]] = ..., logged_from: _Optional[int] = ..., prioritized_end: _Optional[int] = ..., received: _Optional[_Iterable[_Union[HighWaterMark, _Mapping]]] = ...) -> None: ...

class HighWaterMark(_message.Message):
    __slots__ = ("source", "sequence")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    source: int
    sequence: int
    def __init__(self, source: _Optional[int] = ..., sequence: _Optional[int] = ...) -> None: ...

class GroupState(_message.Message):
    __slots__ = ("info", "start", "cursor", "lanes", "completed", "discarded", "deaths", "wake_ms", "inherited", "first_inherited", "inherit_cursor", "rows_id", "expired", "expiry_ms", "rate_used", "rate_used_at_ms", "turn", "open_keys", "queued_lapsed", "behind_since_ms", "id_cursor", "old_ids", "period_ms", "period_first", "oldest_ending_ms")
    INFO_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    LANES_FIELD_NUMBER: _ClassVar[int]
    COMPLETED_FIELD_NUMBER: _ClassVar[int]
    DISCARDED_FIELD_NUMBER: _ClassVar[int]
    DEATHS_FIELD_NUMBER: _ClassVar[int]
    WAKE_MS_FIELD_NUMBER: _ClassVar[int]
    INHERITED_FIELD_NUMBER: _ClassVar[int]
    FIRST_INHERITED_FIELD_NUMBER: _ClassVar[int]
    INHERIT_CURSOR_FIELD_NUMBER: _ClassVar[int]
    ROWS_ID_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_FIELD_NUMBER: _ClassVar[int]
    EXPIRY_MS_FIELD_NUMBER: _ClassVar[int]
    RATE_USED_FIELD_NUMBER: _ClassVar[int]
    RATE_USED_AT_MS_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    OPEN_KEYS_FIELD_NUMBER: _ClassVar[int]
    QUEUED_LAPSED_FIELD_NUMBER: _ClassVar[int]
    BEHIND_SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    ID_CURSOR_FIELD_NUMBER: _ClassVar[int]
    OLD_IDS_FIELD_NUMBER: _ClassVar[int]
    PERIOD_MS_FIELD_NUMBER: _ClassVar[int]
    PERIOD_FIRST_FIELD_NUMBER: _ClassVar[int]
    OLDEST_ENDING_MS_FIELD_NUMBER: _ClassVar[int]
    info: _settings_pb2.GroupInfo
    start: int
    cursor: int
    lanes: _containers.RepeatedScalarFieldContainer[int]
    completed: int
    discarded: int
    deaths: int
    wake_ms: int
    inherited: int
    first_inherited: int
    inherit_cursor: int
    rows_id: int
    expired: int
    expiry_ms: int
    rate_used: int
    rate_used_at_ms: int
    turn: int
    open_keys: int
    queued_lapsed: int
    behind_since_ms: int
    id_cursor: int
    old_ids: int
    period_ms: int
    period_first: int
    oldest_ending_ms: int
    def __init__(self, info: _Optional[_Union[_settings_pb2.GroupInfo, _Mapping]] = ..., start: _Optional[int] = ..., cursor: _Optional[int] = ..., lanes: _Optional[_Iterable[int]] = ..., completed: _Optional[int] = ..., discarded: _Optional[int] = ..., deaths: _Optional[int] = ..., wake_ms: _Optional[int] = ..., inherited: _Optional[int] = ..., first_inherited: _Optional[int] = ..., inherit_cursor: _Optional[int] = ..., rows_id: _Optional[int] = ..., expired: _Optional[int] = ..., expiry_ms: _Optional[int] = ..., rate_used: _Optional[int] = ..., rate_used_at_ms: _Optional[int] = ..., turn: _Optional[int] = ..., open_keys: _Optional[int] = ..., queued_lapsed: _Optional[int] = ..., behind_since_ms: _Optional[int] = ..., id_cursor: _Optional[int] = ..., old_ids: _Optional[int] = ..., period_ms: _Optional[int] = ..., period_first: _Optional[int] = ..., oldest_ending_ms: _Optional[int] = ...) -> None: ...

class Ending(_message.Message):
    __slots__ = ("first", "time_ms", "kind", "result")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        COMPLETED: _ClassVar[Ending.Kind]
        CANCELLED: _ClassVar[Ending.Kind]
        PURGED: _ClassVar[Ending.Kind]
        EXPIRED: _ClassVar[Ending.Kind]
        DISCARDED: _ClassVar[Ending.Kind]
    COMPLETED: Ending.Kind
    CANCELLED: Ending.Kind
    PURGED: Ending.Kind
    EXPIRED: Ending.Kind
    DISCARDED: Ending.Kind
    FIRST_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    first: int
    time_ms: int
    kind: Ending.Kind
    result: bytes
    def __init__(self, first: _Optional[int] = ..., time_ms: _Optional[int] = ..., kind: _Optional[_Union[Ending.Kind, str]] = ..., result: _Optional[bytes] = ...) -> None: ...

class Extent(_message.Message):
    __slots__ = ("first", "end", "time_ms", "wall_ms", "latest_wall_ms", "bytes_before", "size_bytes", "totals", "needed", "waiting", "reserved")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    WALL_MS_FIELD_NUMBER: _ClassVar[int]
    LATEST_WALL_MS_FIELD_NUMBER: _ClassVar[int]
    BYTES_BEFORE_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    TOTALS_FIELD_NUMBER: _ClassVar[int]
    NEEDED_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    RESERVED_FIELD_NUMBER: _ClassVar[int]
    first: int
    end: int
    time_ms: int
    wall_ms: int
    latest_wall_ms: int
    bytes_before: int
    size_bytes: int
    totals: _containers.RepeatedScalarFieldContainer[int]
    needed: int
    waiting: int
    reserved: bool
    def __init__(self, first: _Optional[int] = ..., end: _Optional[int] = ..., time_ms: _Optional[int] = ..., wall_ms: _Optional[int] = ..., latest_wall_ms: _Optional[int] = ..., bytes_before: _Optional[int] = ..., size_bytes: _Optional[int] = ..., totals: _Optional[_Iterable[int]] = ..., needed: _Optional[int] = ..., waiting: _Optional[int] = ..., reserved: bool = ...) -> None: ...

class IdBatch(_message.Message):
    __slots__ = ("time_ms", "ids", "offsets")
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    time_ms: int
    ids: _containers.RepeatedScalarFieldContainer[str]
    offsets: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, time_ms: _Optional[int] = ..., ids: _Optional[_Iterable[str]] = ..., offsets: _Optional[_Iterable[int]] = ...) -> None: ...

class LeaseState(_message.Message):
    __slots__ = ("lease", "consumer", "lease_ms", "alone", "spans", "order")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    LEASE_MS_FIELD_NUMBER: _ClassVar[int]
    ALONE_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    lease: str
    consumer: str
    lease_ms: int
    alone: bool
    spans: _containers.RepeatedScalarFieldContainer[bytes]
    order: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, lease: _Optional[str] = ..., consumer: _Optional[str] = ..., lease_ms: _Optional[int] = ..., alone: bool = ..., spans: _Optional[_Iterable[bytes]] = ..., order: _Optional[_Iterable[int]] = ...) -> None: ...

class SessionState(_message.Message):
    __slots__ = ("sequence", "answers", "used_ms", "use")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    USED_MS_FIELD_NUMBER: _ClassVar[int]
    USE_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    answers: _containers.RepeatedScalarFieldContainer[bytes]
    used_ms: int
    use: int
    def __init__(self, sequence: _Optional[int] = ..., answers: _Optional[_Iterable[bytes]] = ..., used_ms: _Optional[int] = ..., use: _Optional[int] = ...) -> None: ...

class ExportedRows(_message.Message):
    __slots__ = ("version", "table", "columns", "values")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    version: int
    table: str
    columns: _containers.RepeatedCompositeFieldContainer[KeyColumn]
    values: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, version: _Optional[int] = ..., table: _Optional[str] = ..., columns: _Optional[_Iterable[_Union[KeyColumn, _Mapping]]] = ..., values: _Optional[_Iterable[bytes]] = ...) -> None: ...

class KeyColumn(_message.Message):
    __slots__ = ("numbers", "texts")
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    numbers: _containers.RepeatedScalarFieldContainer[int]
    texts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, numbers: _Optional[_Iterable[int]] = ..., texts: _Optional[_Iterable[str]] = ...) -> None: ...
