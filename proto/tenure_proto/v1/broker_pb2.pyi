from tenure_proto.v1 import commands_pb2 as _commands_pb2
from tenure_proto.v1 import link_pb2 as _link_pb2
from tenure_proto.v1 import records_pb2 as _records_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PublishRequest(_message.Message):
    __slots__ = ("stream", "records", "shard")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    stream: str
    records: _containers.RepeatedCompositeFieldContainer[_records_pb2.Outgoing]
    shard: int
    def __init__(self, stream: _Optional[str] = ..., records: _Optional[_Iterable[_Union[_records_pb2.Outgoing, _Mapping]]] = ..., shard: _Optional[int] = ...) -> None: ...

class PublishResponse(_message.Message):
    __slots__ = ("receipts",)
    RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    receipts: _containers.RepeatedCompositeFieldContainer[Receipt]
    def __init__(self, receipts: _Optional[_Iterable[_Union[Receipt, _Mapping]]] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ("shard", "offset", "duplicate")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    shard: int
    offset: int
    duplicate: bool
    def __init__(self, shard: _Optional[int] = ..., offset: _Optional[int] = ..., duplicate: bool = ...) -> None: ...

class PollRequest(_message.Message):
    __slots__ = ("stream", "group", "shard", "limit", "wait_ms", "lease_ms", "max_bytes")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    LEASE_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    shard: int
    limit: int
    wait_ms: int
    lease_ms: int
    max_bytes: int
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., shard: _Optional[int] = ..., limit: _Optional[int] = ..., wait_ms: _Optional[int] = ..., lease_ms: _Optional[int] = ..., max_bytes: _Optional[int] = ...) -> None: ...

class PollResponse(_message.Message):
    __slots__ = ("messages",)
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[Message]
    def __init__(self, messages: _Optional[_Iterable[_Union[Message, _Mapping]]] = ...) -> None: ...

class Message(_message.Message):
    __slots__ = ("record", "token", "attempts", "age_ms")
    RECORD_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    AGE_MS_FIELD_NUMBER: _ClassVar[int]
    record: _records_pb2.Record
    token: str
    attempts: int
    age_ms: int
    def __init__(self, record: _Optional[_Union[_records_pb2.Record, _Mapping]] = ..., token: _Optional[str] = ..., attempts: _Optional[int] = ..., age_ms: _Optional[int] = ...) -> None: ...

class SettleRequest(_message.Message):
    __slots__ = ("settlements",)
    SETTLEMENTS_FIELD_NUMBER: _ClassVar[int]
    settlements: _containers.RepeatedCompositeFieldContainer[Settlement]
    def __init__(self, settlements: _Optional[_Iterable[_Union[Settlement, _Mapping]]] = ...) -> None: ...

class Settlement(_message.Message):
    __slots__ = ("token", "verb", "duration_ms", "reason", "traceback")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    VERB_FIELD_NUMBER: _ClassVar[int]
    DURATION_MS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    token: str
    verb: _commands_pb2.Verb
    duration_ms: int
    reason: str
    traceback: str
    def __init__(self, token: _Optional[str] = ..., verb: _Optional[_Union[_commands_pb2.Verb, str]] = ..., duration_ms: _Optional[int] = ..., reason: _Optional[str] = ..., traceback: _Optional[str] = ...) -> None: ...

class SettleResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[SettleResult]
    def __init__(self, results: _Optional[_Iterable[_Union[SettleResult, _Mapping]]] = ...) -> None: ...

class SettleResult(_message.Message):
    __slots__ = ("status", "state")
    class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATUS_UNSPECIFIED: _ClassVar[SettleResult.Status]
        SETTLED: _ClassVar[SettleResult.Status]
        LEASE_LOST: _ClassVar[SettleResult.Status]
    STATUS_UNSPECIFIED: SettleResult.Status
    SETTLED: SettleResult.Status
    LEASE_LOST: SettleResult.Status
    STATUS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    status: SettleResult.Status
    state: _records_pb2.State
    def __init__(self, status: _Optional[_Union[SettleResult.Status, str]] = ..., state: _Optional[_Union[_records_pb2.State, str]] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ("stream", "shard", "offset")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    stream: str
    shard: int
    offset: int
    def __init__(self, stream: _Optional[str] = ..., shard: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class SubscribeRequest(_message.Message):
    __slots__ = ("stream", "shard", "start")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    stream: str
    shard: int
    start: _records_pb2.Position
    def __init__(self, stream: _Optional[str] = ..., shard: _Optional[int] = ..., start: _Optional[_Union[_records_pb2.Position, _Mapping]] = ...) -> None: ...

class FetchRequest(_message.Message):
    __slots__ = ("stream", "shard", "stream_id", "start", "max_bytes", "wait_ms")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    STREAM_ID_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    stream: str
    shard: int
    stream_id: int
    start: _records_pb2.Position
    max_bytes: int
    wait_ms: int
    def __init__(self, stream: _Optional[str] = ..., shard: _Optional[int] = ..., stream_id: _Optional[int] = ..., start: _Optional[_Union[_records_pb2.Position, _Mapping]] = ..., max_bytes: _Optional[int] = ..., wait_ms: _Optional[int] = ...) -> None: ...

class FetchResponse(_message.Message):
    __slots__ = ("chunks", "next_offset", "end_offset")
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    NEXT_OFFSET_FIELD_NUMBER: _ClassVar[int]
    END_OFFSET_FIELD_NUMBER: _ClassVar[int]
    chunks: _containers.RepeatedCompositeFieldContainer[_records_pb2.Chunk]
    next_offset: int
    end_offset: int
    def __init__(self, chunks: _Optional[_Iterable[_Union[_records_pb2.Chunk, _Mapping]]] = ..., next_offset: _Optional[int] = ..., end_offset: _Optional[int] = ...) -> None: ...
