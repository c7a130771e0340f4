from tenure_proto.v1 import admin_pb2 as _admin_pb2
from tenure_proto.v1 import broker_pb2 as _broker_pb2
from tenure_proto.v1 import commands_pb2 as _commands_pb2
from tenure_proto.v1 import records_pb2 as _records_pb2
from tenure_proto.v1 import settings_pb2 as _settings_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ScheduleRequest(_message.Message):
    __slots__ = ("name", "stream", "timing", "record")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    name: str
    stream: str
    timing: _settings_pb2.Timing
    record: _records_pb2.Outgoing
    def __init__(self, name: _Optional[str] = ..., stream: _Optional[str] = ..., timing: _Optional[_Union[_settings_pb2.Timing, _Mapping]] = ..., record: _Optional[_Union[_records_pb2.Outgoing, _Mapping]] = ...) -> None: ...

class Schedule(_message.Message):
    __slots__ = ("name", "stream", "timing", "record", "next_ms", "last_ms")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    NEXT_MS_FIELD_NUMBER: _ClassVar[int]
    LAST_MS_FIELD_NUMBER: _ClassVar[int]
    name: str
    stream: str
    timing: _settings_pb2.Timing
    record: _records_pb2.Outgoing
    next_ms: int
    last_ms: int
    def __init__(self, name: _Optional[str] = ..., stream: _Optional[str] = ..., timing: _Optional[_Union[_settings_pb2.Timing, _Mapping]] = ..., record: _Optional[_Union[_records_pb2.Outgoing, _Mapping]] = ..., next_ms: _Optional[int] = ..., last_ms: _Optional[int] = ...) -> None: ...

class DeleteScheduleRequest(_message.Message):
    __slots__ = ("name", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    request_id: str
    def __init__(self, name: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class SchedulesRequest(_message.Message):
    __slots__ = ("shard", "cursor")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    shard: int
    cursor: int
    def __init__(self, shard: _Optional[int] = ..., cursor: _Optional[int] = ...) -> None: ...

class SchedulesResponse(_message.Message):
    __slots__ = ("schedules", "cursor")
    SCHEDULES_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    schedules: _containers.RepeatedCompositeFieldContainer[Schedule]
    cursor: int
    def __init__(self, schedules: _Optional[_Iterable[_Union[Schedule, _Mapping]]] = ..., cursor: _Optional[int] = ...) -> None: ...

class CompleteRequest(_message.Message):
    __slots__ = ("token", "result", "publish")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    PUBLISH_FIELD_NUMBER: _ClassVar[int]
    token: str
    result: bytes
    publish: _containers.RepeatedCompositeFieldContainer[Publication]
    def __init__(self, token: _Optional[str] = ..., result: _Optional[bytes] = ..., publish: _Optional[_Iterable[_Union[Publication, _Mapping]]] = ...) -> None: ...

class Publication(_message.Message):
    __slots__ = ("stream", "records")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    stream: str
    records: _containers.RepeatedCompositeFieldContainer[_records_pb2.Outgoing]
    def __init__(self, stream: _Optional[str] = ..., records: _Optional[_Iterable[_Union[_records_pb2.Outgoing, _Mapping]]] = ...) -> None: ...

class ResultRequest(_message.Message):
    __slots__ = ("stream", "group", "shard", "offset", "wait_ms")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    shard: int
    offset: int
    wait_ms: int
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., shard: _Optional[int] = ..., offset: _Optional[int] = ..., wait_ms: _Optional[int] = ...) -> None: ...

class ResultResponse(_message.Message):
    __slots__ = ("status", "result", "reason", "traceback")
    class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATUS_UNSPECIFIED: _ClassVar[ResultResponse.Status]
        UNFINISHED: _ClassVar[ResultResponse.Status]
        COMPLETED: _ClassVar[ResultResponse.Status]
        FAILED: _ClassVar[ResultResponse.Status]
    STATUS_UNSPECIFIED: ResultResponse.Status
    UNFINISHED: ResultResponse.Status
    COMPLETED: ResultResponse.Status
    FAILED: ResultResponse.Status
    STATUS_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    status: ResultResponse.Status
    result: bytes
    reason: str
    traceback: str
    def __init__(self, status: _Optional[_Union[ResultResponse.Status, str]] = ..., result: _Optional[bytes] = ..., reason: _Optional[str] = ..., traceback: _Optional[str] = ...) -> None: ...

class CancelRequest(_message.Message):
    __slots__ = ("cancel", "shard")
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    cancel: _commands_pb2.Cancel
    shard: int
    def __init__(self, cancel: _Optional[_Union[_commands_pb2.Cancel, _Mapping]] = ..., shard: _Optional[int] = ...) -> None: ...

class RescheduleRequest(_message.Message):
    __slots__ = ("reschedule", "shard")
    RESCHEDULE_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    reschedule: _commands_pb2.Reschedule
    shard: int
    def __init__(self, reschedule: _Optional[_Union[_commands_pb2.Reschedule, _Mapping]] = ..., shard: _Optional[int] = ...) -> None: ...

class SeekRequest(_message.Message):
    __slots__ = ("seek", "shard")
    SEEK_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    seek: _commands_pb2.Seek
    shard: int
    def __init__(self, seek: _Optional[_Union[_commands_pb2.Seek, _Mapping]] = ..., shard: _Optional[int] = ...) -> None: ...

class FindRequest(_message.Message):
    __slots__ = ("stream", "group", "shard", "id", "key")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    shard: int
    id: str
    key: str
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., shard: _Optional[int] = ..., id: _Optional[str] = ..., key: _Optional[str] = ...) -> None: ...

class PeekRequest(_message.Message):
    __slots__ = ("stream", "group", "shard", "state", "key", "cursor")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    shard: int
    state: _records_pb2.State
    key: str
    cursor: _commands_pb2.Cursor
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., shard: _Optional[int] = ..., state: _Optional[_Union[_records_pb2.State, str]] = ..., key: _Optional[str] = ..., cursor: _Optional[_Union[_commands_pb2.Cursor, _Mapping]] = ...) -> None: ...

class PeekResponse(_message.Message):
    __slots__ = ("records", "cursor")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[Peeked]
    cursor: _commands_pb2.Cursor
    def __init__(self, records: _Optional[_Iterable[_Union[Peeked, _Mapping]]] = ..., cursor: _Optional[_Union[_commands_pb2.Cursor, _Mapping]] = ...) -> None: ...

class Peeked(_message.Message):
    __slots__ = ("record", "location")
    RECORD_FIELD_NUMBER: _ClassVar[int]
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    record: _records_pb2.Record
    location: _admin_pb2.Location
    def __init__(self, record: _Optional[_Union[_records_pb2.Record, _Mapping]] = ..., location: _Optional[_Union[_admin_pb2.Location, _Mapping]] = ...) -> None: ...

class SearchDeadLettersRequest(_message.Message):
    __slots__ = ("stream", "group", "shard", "cursor", "key", "reason")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    shard: int
    cursor: _commands_pb2.Cursor
    key: str
    reason: str
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., shard: _Optional[int] = ..., cursor: _Optional[_Union[_commands_pb2.Cursor, _Mapping]] = ..., key: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class DeadLetterCounts(_message.Message):
    __slots__ = ("counts", "cursor")
    class Count(_message.Message):
        __slots__ = ("reason", "letters", "died_at_ms")
        REASON_FIELD_NUMBER: _ClassVar[int]
        LETTERS_FIELD_NUMBER: _ClassVar[int]
        DIED_AT_MS_FIELD_NUMBER: _ClassVar[int]
        reason: str
        letters: int
        died_at_ms: int
        def __init__(self, reason: _Optional[str] = ..., letters: _Optional[int] = ..., died_at_ms: _Optional[int] = ...) -> None: ...
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    counts: _containers.RepeatedCompositeFieldContainer[DeadLetterCounts.Count]
    cursor: _commands_pb2.Cursor
    def __init__(self, counts: _Optional[_Iterable[_Union[DeadLetterCounts.Count, _Mapping]]] = ..., cursor: _Optional[_Union[_commands_pb2.Cursor, _Mapping]] = ...) -> None: ...

class ConsumersRequest(_message.Message):
    __slots__ = ("stream", "group", "shard")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    shard: int
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., shard: _Optional[int] = ...) -> None: ...

class ConsumersResponse(_message.Message):
    __slots__ = ("consumers",)
    CONSUMERS_FIELD_NUMBER: _ClassVar[int]
    consumers: _containers.RepeatedCompositeFieldContainer[Consumer]
    def __init__(self, consumers: _Optional[_Iterable[_Union[Consumer, _Mapping]]] = ...) -> None: ...

class Consumer(_message.Message):
    __slots__ = ("name", "host", "pid", "held", "since_ms")
    NAME_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    name: str
    host: str
    pid: int
    held: int
    since_ms: int
    def __init__(self, name: _Optional[str] = ..., host: _Optional[str] = ..., pid: _Optional[int] = ..., held: _Optional[int] = ..., since_ms: _Optional[int] = ...) -> None: ...

class StreamSizesRequest(_message.Message):
    __slots__ = ("shard", "streams")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    shard: int
    streams: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, shard: _Optional[int] = ..., streams: _Optional[_Iterable[str]] = ...) -> None: ...

class StreamSizesResponse(_message.Message):
    __slots__ = ("sizes",)
    class SizesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: StreamSize
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[StreamSize, _Mapping]] = ...) -> None: ...
    SIZES_FIELD_NUMBER: _ClassVar[int]
    sizes: _containers.MessageMap[int, StreamSize]
    def __init__(self, sizes: _Optional[_Mapping[int, StreamSize]] = ...) -> None: ...

class StreamSize(_message.Message):
    __slots__ = ("first_offset", "end_offset", "size_bytes")
    FIRST_OFFSET_FIELD_NUMBER: _ClassVar[int]
    END_OFFSET_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    first_offset: int
    end_offset: int
    size_bytes: int
    def __init__(self, first_offset: _Optional[int] = ..., end_offset: _Optional[int] = ..., size_bytes: _Optional[int] = ...) -> None: ...
