from tenure_proto.v1 import commands_pb2 as _commands_pb2
from tenure_proto.v1 import refusal_pb2 as _refusal_pb2
from tenure_proto.v1 import settings_pb2 as _settings_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Entry(_message.Message):
    __slots__ = ("rules", "time_ms", "wall_ms", "takeover", "operations")
    RULES_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    WALL_MS_FIELD_NUMBER: _ClassVar[int]
    TAKEOVER_FIELD_NUMBER: _ClassVar[int]
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    rules: int
    time_ms: int
    wall_ms: int
    takeover: Takeover
    operations: _containers.RepeatedCompositeFieldContainer[Operation]
    def __init__(self, rules: _Optional[int] = ..., time_ms: _Optional[int] = ..., wall_ms: _Optional[int] = ..., takeover: _Optional[_Union[Takeover, _Mapping]] = ..., operations: _Optional[_Iterable[_Union[Operation, _Mapping]]] = ...) -> None: ...

class Takeover(_message.Message):
    __slots__ = ("salt", "session_salt")
    SALT_FIELD_NUMBER: _ClassVar[int]
    SESSION_SALT_FIELD_NUMBER: _ClassVar[int]
    salt: int
    session_salt: int
    def __init__(self, salt: _Optional[int] = ..., session_salt: _Optional[int] = ...) -> None: ...

class Operation(_message.Message):
    __slots__ = ("open_session", "write", "grant", "configure", "activate", "receive", "relayed", "fire")
    OPEN_SESSION_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    GRANT_FIELD_NUMBER: _ClassVar[int]
    CONFIGURE_FIELD_NUMBER: _ClassVar[int]
    ACTIVATE_FIELD_NUMBER: _ClassVar[int]
    RECEIVE_FIELD_NUMBER: _ClassVar[int]
    RELAYED_FIELD_NUMBER: _ClassVar[int]
    FIRE_FIELD_NUMBER: _ClassVar[int]
    open_session: OpenSession
    write: SessionWrite
    grant: Grant
    configure: Configure
    activate: Activate
    receive: Receive
    relayed: Relayed
    fire: Fire
    def __init__(self, open_session: _Optional[_Union[OpenSession, _Mapping]] = ..., write: _Optional[_Union[SessionWrite, _Mapping]] = ..., grant: _Optional[_Union[Grant, _Mapping]] = ..., configure: _Optional[_Union[Configure, _Mapping]] = ..., activate: _Optional[_Union[Activate, _Mapping]] = ..., receive: _Optional[_Union[Receive, _Mapping]] = ..., relayed: _Optional[_Union[Relayed, _Mapping]] = ..., fire: _Optional[_Union[Fire, _Mapping]] = ...) -> None: ...

class Activate(_message.Message):
    __slots__ = ("rules",)
    RULES_FIELD_NUMBER: _ClassVar[int]
    rules: int
    def __init__(self, rules: _Optional[int] = ...) -> None: ...

class OpenSession(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SessionWrite(_message.Message):
    __slots__ = ("session", "write")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    session: int
    write: _commands_pb2.Write
    def __init__(self, session: _Optional[int] = ..., write: _Optional[_Union[_commands_pb2.Write, _Mapping]] = ...) -> None: ...

class Grant(_message.Message):
    __slots__ = ("group_id", "consumer", "max_records", "max_bytes", "lease_ms", "strict", "skip_suspects")
    GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    MAX_RECORDS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    LEASE_MS_FIELD_NUMBER: _ClassVar[int]
    STRICT_FIELD_NUMBER: _ClassVar[int]
    SKIP_SUSPECTS_FIELD_NUMBER: _ClassVar[int]
    group_id: int
    consumer: str
    max_records: int
    max_bytes: int
    lease_ms: int
    strict: bool
    skip_suspects: bool
    def __init__(self, group_id: _Optional[int] = ..., consumer: _Optional[str] = ..., max_records: _Optional[int] = ..., max_bytes: _Optional[int] = ..., lease_ms: _Optional[int] = ..., strict: bool = ..., skip_suspects: bool = ...) -> None: ...

class Configure(_message.Message):
    __slots__ = ("version", "stream", "group", "delete_stream_id", "delete_group_id", "schedule", "delete_schedule_id")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    DELETE_STREAM_ID_FIELD_NUMBER: _ClassVar[int]
    DELETE_GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    DELETE_SCHEDULE_ID_FIELD_NUMBER: _ClassVar[int]
    version: int
    stream: _settings_pb2.StreamInfo
    group: _settings_pb2.GroupInfo
    delete_stream_id: int
    delete_group_id: int
    schedule: _settings_pb2.ScheduleInfo
    delete_schedule_id: int
    def __init__(self, version: _Optional[int] = ..., stream: _Optional[_Union[_settings_pb2.StreamInfo, _Mapping]] = ..., group: _Optional[_Union[_settings_pb2.GroupInfo, _Mapping]] = ..., delete_stream_id: _Optional[int] = ..., delete_group_id: _Optional[int] = ..., schedule: _Optional[_Union[_settings_pb2.ScheduleInfo, _Mapping]] = ..., delete_schedule_id: _Optional[int] = ...) -> None: ...

class Receive(_message.Message):
    __slots__ = ("source", "target", "rows")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    source: int
    target: _settings_pb2.Target
    rows: _containers.RepeatedCompositeFieldContainer[OutboxRow]
    def __init__(self, source: _Optional[int] = ..., target: _Optional[_Union[_settings_pb2.Target, _Mapping]] = ..., rows: _Optional[_Iterable[_Union[OutboxRow, _Mapping]]] = ...) -> None: ...

class OutboxRow(_message.Message):
    __slots__ = ("sequence", "batch", "records", "wall_ms")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    WALL_MS_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    batch: bytes
    records: int
    wall_ms: int
    def __init__(self, sequence: _Optional[int] = ..., batch: _Optional[bytes] = ..., records: _Optional[int] = ..., wall_ms: _Optional[int] = ...) -> None: ...

class Received(_message.Message):
    __slots__ = ("sequence", "dropped", "refused")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    dropped: bool
    refused: _refusal_pb2.Refusal
    def __init__(self, sequence: _Optional[int] = ..., dropped: bool = ..., refused: _Optional[_Union[_refusal_pb2.Refusal, _Mapping]] = ...) -> None: ...

class Relayed(_message.Message):
    __slots__ = ("target", "sequence", "dropped")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    target: _settings_pb2.Target
    sequence: int
    dropped: bool
    def __init__(self, target: _Optional[_Union[_settings_pb2.Target, _Mapping]] = ..., sequence: _Optional[int] = ..., dropped: bool = ...) -> None: ...

class Fire(_message.Message):
    __slots__ = ("schedule_id", "slot_ms", "slot", "next_ms")
    SCHEDULE_ID_FIELD_NUMBER: _ClassVar[int]
    SLOT_MS_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    NEXT_MS_FIELD_NUMBER: _ClassVar[int]
    schedule_id: int
    slot_ms: int
    slot: str
    next_ms: int
    def __init__(self, schedule_id: _Optional[int] = ..., slot_ms: _Optional[int] = ..., slot: _Optional[str] = ..., next_ms: _Optional[int] = ...) -> None: ...
