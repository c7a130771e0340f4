from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STATE_UNSPECIFIED: _ClassVar[State]
    READY: _ClassVar[State]
    DELAYED: _ClassVar[State]
    INFLIGHT: _ClassVar[State]
    DEAD: _ClassVar[State]
    ACKED: _ClassVar[State]
STATE_UNSPECIFIED: State
READY: State
DELAYED: State
INFLIGHT: State
DEAD: State
ACKED: State

class Outgoing(_message.Message):
    __slots__ = ("payload", "key", "id", "headers", "delay_ms", "controls")
    class HeadersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    DELAY_MS_FIELD_NUMBER: _ClassVar[int]
    CONTROLS_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    key: str
    id: str
    headers: _containers.ScalarMap[str, str]
    delay_ms: int
    controls: Controls
    def __init__(self, payload: _Optional[bytes] = ..., key: _Optional[str] = ..., id: _Optional[str] = ..., headers: _Optional[_Mapping[str, str]] = ..., delay_ms: _Optional[int] = ..., controls: _Optional[_Union[Controls, _Mapping]] = ...) -> None: ...

class Controls(_message.Message):
    __slots__ = ("priority", "expires_in_ms", "expires_at_ms", "due_at_ms", "unique")
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_IN_MS_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_MS_FIELD_NUMBER: _ClassVar[int]
    DUE_AT_MS_FIELD_NUMBER: _ClassVar[int]
    UNIQUE_FIELD_NUMBER: _ClassVar[int]
    priority: int
    expires_in_ms: int
    expires_at_ms: int
    due_at_ms: int
    unique: bool
    def __init__(self, priority: _Optional[int] = ..., expires_in_ms: _Optional[int] = ..., expires_at_ms: _Optional[int] = ..., due_at_ms: _Optional[int] = ..., unique: bool = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ("shard", "offset", "payload", "key", "id", "headers", "published_at_ms", "priority")
    class HeadersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SHARD_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    PUBLISHED_AT_MS_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    shard: int
    offset: int
    payload: bytes
    key: str
    id: str
    headers: _containers.ScalarMap[str, str]
    published_at_ms: int
    priority: int
    def __init__(self, shard: _Optional[int] = ..., offset: _Optional[int] = ..., payload: _Optional[bytes] = ..., key: _Optional[str] = ..., id: _Optional[str] = ..., headers: _Optional[_Mapping[str, str]] = ..., published_at_ms: _Optional[int] = ..., priority: _Optional[int] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("version", "payload_sizes", "payloads", "keys", "ids", "headers", "delays_ms", "priorities", "expire_in_ms", "expire_at_ms", "due_at_ms", "unique")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZES_FIELD_NUMBER: _ClassVar[int]
    PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    DELAYS_MS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_IN_MS_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_AT_MS_FIELD_NUMBER: _ClassVar[int]
    DUE_AT_MS_FIELD_NUMBER: _ClassVar[int]
    UNIQUE_FIELD_NUMBER: _ClassVar[int]
    version: int
    payload_sizes: _containers.RepeatedScalarFieldContainer[int]
    payloads: bytes
    keys: _containers.RepeatedScalarFieldContainer[str]
    ids: _containers.RepeatedScalarFieldContainer[str]
    headers: _containers.RepeatedCompositeFieldContainer[Headers]
    delays_ms: _containers.RepeatedScalarFieldContainer[int]
    priorities: _containers.RepeatedScalarFieldContainer[int]
    expire_in_ms: _containers.RepeatedScalarFieldContainer[int]
    expire_at_ms: _containers.RepeatedScalarFieldContainer[int]
    due_at_ms: _containers.RepeatedScalarFieldContainer[int]
    unique: _containers.RepeatedScalarFieldContainer[bool]
    def __init__(self, version: _Optional[int] = ..., payload_sizes: _Optional[_Iterable[int]] = ..., payloads: _Optional[bytes] = ..., keys: _Optional[_Iterable[str]] = ..., ids: _Optional[_Iterable[str]] = ..., headers: _Optional[_Iterable[_Union[Headers, _Mapping]]] = ..., delays_ms: _Optional[_Iterable[int]] = ..., priorities: _Optional[_Iterable[int]] = ..., expire_in_ms: _Optional[_Iterable[int]] = ..., expire_at_ms: _Optional[_Iterable[int]] = ..., due_at_ms: _Optional[_Iterable[int]] = ..., unique: _Optional[_Iterable[bool]] = ...) -> None: ...

class Headers(_message.Message):
    __slots__ = ("pairs",)
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    pairs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, pairs: _Optional[_Iterable[str]] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("first_offset", "published_at_ms", "batch")
    FIRST_OFFSET_FIELD_NUMBER: _ClassVar[int]
    PUBLISHED_AT_MS_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    first_offset: int
    published_at_ms: int
    batch: bytes
    def __init__(self, first_offset: _Optional[int] = ..., published_at_ms: _Optional[int] = ..., batch: _Optional[bytes] = ...) -> None: ...

class Position(_message.Message):
    __slots__ = ("beginning", "new", "time_ms", "offset")
    BEGINNING_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    beginning: bool
    new: bool
    time_ms: int
    offset: int
    def __init__(self, beginning: bool = ..., new: bool = ..., time_ms: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...
