from tenure_proto.v1 import records_pb2 as _records_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StreamSettings(_message.Message):
    __slots__ = ("shards", "max_age_ms", "max_bytes", "dedupe_window_ms")
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    MAX_AGE_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    DEDUPE_WINDOW_MS_FIELD_NUMBER: _ClassVar[int]
    shards: int
    max_age_ms: int
    max_bytes: int
    dedupe_window_ms: int
    def __init__(self, shards: _Optional[int] = ..., max_age_ms: _Optional[int] = ..., max_bytes: _Optional[int] = ..., dedupe_window_ms: _Optional[int] = ...) -> None: ...

class StreamInfo(_message.Message):
    __slots__ = ("name", "id", "shard_ids", "settings", "defaulted")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SHARD_IDS_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    DEFAULTED_FIELD_NUMBER: _ClassVar[int]
    name: str
    id: int
    shard_ids: _containers.RepeatedScalarFieldContainer[int]
    settings: StreamSettings
    defaulted: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., id: _Optional[int] = ..., shard_ids: _Optional[_Iterable[int]] = ..., settings: _Optional[_Union[StreamSettings, _Mapping]] = ..., defaulted: _Optional[_Iterable[str]] = ...) -> None: ...

class GroupSettings(_message.Message):
    __slots__ = ("lease_ms", "max_attempts", "ordered", "start", "max_inflight", "rate", "burst", "max_per_key", "fair", "keep_results_ms", "paused")
    LEASE_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    ORDERED_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    MAX_INFLIGHT_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    BURST_FIELD_NUMBER: _ClassVar[int]
    MAX_PER_KEY_FIELD_NUMBER: _ClassVar[int]
    FAIR_FIELD_NUMBER: _ClassVar[int]
    KEEP_RESULTS_MS_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    lease_ms: int
    max_attempts: int
    ordered: bool
    start: Start
    max_inflight: int
    rate: Rate
    burst: int
    max_per_key: int
    fair: bool
    keep_results_ms: int
    paused: bool
    def __init__(self, lease_ms: _Optional[int] = ..., max_attempts: _Optional[int] = ..., ordered: bool = ..., start: _Optional[_Union[Start, _Mapping]] = ..., max_inflight: _Optional[int] = ..., rate: _Optional[_Union[Rate, _Mapping]] = ..., burst: _Optional[int] = ..., max_per_key: _Optional[int] = ..., fair: bool = ..., keep_results_ms: _Optional[int] = ..., paused: bool = ...) -> None: ...

class Rate(_message.Message):
    __slots__ = ("count", "period_ms")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    PERIOD_MS_FIELD_NUMBER: _ClassVar[int]
    count: int
    period_ms: int
    def __init__(self, count: _Optional[int] = ..., period_ms: _Optional[int] = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("position", "offsets")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    position: _records_pb2.Position
    offsets: _containers.RepeatedCompositeFieldContainer[ShardOffset]
    def __init__(self, position: _Optional[_Union[_records_pb2.Position, _Mapping]] = ..., offsets: _Optional[_Iterable[_Union[ShardOffset, _Mapping]]] = ...) -> None: ...

class ShardOffset(_message.Message):
    __slots__ = ("shard", "offset")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    shard: int
    offset: int
    def __init__(self, shard: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class GroupInfo(_message.Message):
    __slots__ = ("stream", "name", "id", "settings", "defaulted")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    DEFAULTED_FIELD_NUMBER: _ClassVar[int]
    stream: str
    name: str
    id: int
    settings: GroupSettings
    defaulted: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, stream: _Optional[str] = ..., name: _Optional[str] = ..., id: _Optional[int] = ..., settings: _Optional[_Union[GroupSettings, _Mapping]] = ..., defaulted: _Optional[_Iterable[str]] = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ("cron", "every_ms", "tz")
    CRON_FIELD_NUMBER: _ClassVar[int]
    EVERY_MS_FIELD_NUMBER: _ClassVar[int]
    TZ_FIELD_NUMBER: _ClassVar[int]
    cron: str
    every_ms: int
    tz: str
    def __init__(self, cron: _Optional[str] = ..., every_ms: _Optional[int] = ..., tz: _Optional[str] = ...) -> None: ...

class ScheduleInfo(_message.Message):
    __slots__ = ("name", "id", "shard", "timing", "first_ms", "batch", "target")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    FIRST_MS_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    name: str
    id: int
    shard: int
    timing: Timing
    first_ms: int
    batch: bytes
    target: Target
    def __init__(self, name: _Optional[str] = ..., id: _Optional[int] = ..., shard: _Optional[int] = ..., timing: _Optional[_Union[Timing, _Mapping]] = ..., first_ms: _Optional[int] = ..., batch: _Optional[bytes] = ..., target: _Optional[_Union[Target, _Mapping]] = ...) -> None: ...

class Target(_message.Message):
    __slots__ = ("stream", "stream_id", "shard")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    STREAM_ID_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    stream: str
    stream_id: int
    shard: int
    def __init__(self, stream: _Optional[str] = ..., stream_id: _Optional[int] = ..., shard: _Optional[int] = ...) -> None: ...
