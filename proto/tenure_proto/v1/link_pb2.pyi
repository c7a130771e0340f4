from tenure_proto.v1 import commands_pb2 as _commands_pb2
from tenure_proto.v1 import records_pb2 as _records_pb2
from tenure_proto.v1 import refusal_pb2 as _refusal_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ClientFrame(_message.Message):
    __slots__ = ("open", "writes", "demands", "ping", "unawaited")
    OPEN_FIELD_NUMBER: _ClassVar[int]
    WRITES_FIELD_NUMBER: _ClassVar[int]
    DEMANDS_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    UNAWAITED_FIELD_NUMBER: _ClassVar[int]
    open: Open
    writes: _containers.RepeatedCompositeFieldContainer[_commands_pb2.Write]
    demands: _containers.RepeatedCompositeFieldContainer[Demand]
    ping: bool
    unawaited: bool
    def __init__(self, open: _Optional[_Union[Open, _Mapping]] = ..., writes: _Optional[_Iterable[_Union[_commands_pb2.Write, _Mapping]]] = ..., demands: _Optional[_Iterable[_Union[Demand, _Mapping]]] = ..., ping: bool = ..., unawaited: bool = ...) -> None: ...

class ServerFrame(_message.Message):
    __slots__ = ("opened", "answers", "deliveries", "notices")
    OPENED_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    DELIVERIES_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    opened: Opened
    answers: _containers.RepeatedCompositeFieldContainer[_commands_pb2.Answer]
    deliveries: _containers.RepeatedCompositeFieldContainer[Delivery]
    notices: _containers.RepeatedCompositeFieldContainer[Notice]
    def __init__(self, opened: _Optional[_Union[Opened, _Mapping]] = ..., answers: _Optional[_Iterable[_Union[_commands_pb2.Answer, _Mapping]]] = ..., deliveries: _Optional[_Iterable[_Union[Delivery, _Mapping]]] = ..., notices: _Optional[_Iterable[_Union[Notice, _Mapping]]] = ...) -> None: ...

class Open(_message.Message):
    __slots__ = ("shard", "session")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    shard: int
    session: int
    def __init__(self, shard: _Optional[int] = ..., session: _Optional[int] = ...) -> None: ...

class Opened(_message.Message):
    __slots__ = ("session", "max_payload_bytes")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    MAX_PAYLOAD_BYTES_FIELD_NUMBER: _ClassVar[int]
    session: int
    max_payload_bytes: int
    def __init__(self, session: _Optional[int] = ..., max_payload_bytes: _Optional[int] = ...) -> None: ...

class Demand(_message.Message):
    __slots__ = ("consumer", "attach", "record_limit", "byte_limit", "detach", "busy")
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    ATTACH_FIELD_NUMBER: _ClassVar[int]
    RECORD_LIMIT_FIELD_NUMBER: _ClassVar[int]
    BYTE_LIMIT_FIELD_NUMBER: _ClassVar[int]
    DETACH_FIELD_NUMBER: _ClassVar[int]
    BUSY_FIELD_NUMBER: _ClassVar[int]
    consumer: str
    attach: Attach
    record_limit: int
    byte_limit: int
    detach: bool
    busy: bool
    def __init__(self, consumer: _Optional[str] = ..., attach: _Optional[_Union[Attach, _Mapping]] = ..., record_limit: _Optional[int] = ..., byte_limit: _Optional[int] = ..., detach: bool = ..., busy: bool = ...) -> None: ...

class Attach(_message.Message):
    __slots__ = ("stream", "group", "group_id", "lease_ms", "resume", "known_leases", "once", "host", "pid")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    LEASE_MS_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    KNOWN_LEASES_FIELD_NUMBER: _ClassVar[int]
    ONCE_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    group_id: int
    lease_ms: int
    resume: bool
    known_leases: _containers.RepeatedScalarFieldContainer[str]
    once: bool
    host: str
    pid: int
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., group_id: _Optional[int] = ..., lease_ms: _Optional[int] = ..., resume: bool = ..., known_leases: _Optional[_Iterable[str]] = ..., once: bool = ..., host: _Optional[str] = ..., pid: _Optional[int] = ...) -> None: ...

class Delivery(_message.Message):
    __slots__ = ("consumer", "lease", "lease_ms", "leased", "size", "alone", "resent", "count", "order")
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    LEASE_MS_FIELD_NUMBER: _ClassVar[int]
    LEASED_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    ALONE_FIELD_NUMBER: _ClassVar[int]
    RESENT_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    consumer: str
    lease: str
    lease_ms: int
    leased: _containers.RepeatedCompositeFieldContainer[Leased]
    size: int
    alone: bool
    resent: bool
    count: int
    order: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, consumer: _Optional[str] = ..., lease: _Optional[str] = ..., lease_ms: _Optional[int] = ..., leased: _Optional[_Iterable[_Union[Leased, _Mapping]]] = ..., size: _Optional[int] = ..., alone: bool = ..., resent: bool = ..., count: _Optional[int] = ..., order: _Optional[_Iterable[int]] = ...) -> None: ...

class Leased(_message.Message):
    __slots__ = ("chunk", "attempts", "age_ms")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    AGE_MS_FIELD_NUMBER: _ClassVar[int]
    chunk: _records_pb2.Chunk
    attempts: int
    age_ms: int
    def __init__(self, chunk: _Optional[_Union[_records_pb2.Chunk, _Mapping]] = ..., attempts: _Optional[int] = ..., age_ms: _Optional[int] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("consumer", "has_work", "detached", "refused", "suspects")
    class Suspects(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        SUSPECTS_UNSPECIFIED: _ClassVar[Notice.Suspects]
        NONE: _ClassVar[Notice.Suspects]
        SKIP: _ClassVar[Notice.Suspects]
        DRAIN: _ClassVar[Notice.Suspects]
    SUSPECTS_UNSPECIFIED: Notice.Suspects
    NONE: Notice.Suspects
    SKIP: Notice.Suspects
    DRAIN: Notice.Suspects
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    HAS_WORK_FIELD_NUMBER: _ClassVar[int]
    DETACHED_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    SUSPECTS_FIELD_NUMBER: _ClassVar[int]
    consumer: str
    has_work: bool
    detached: bool
    refused: _refusal_pb2.Refusal
    suspects: Notice.Suspects
    def __init__(self, consumer: _Optional[str] = ..., has_work: bool = ..., detached: bool = ..., refused: _Optional[_Union[_refusal_pb2.Refusal, _Mapping]] = ..., suspects: _Optional[_Union[Notice.Suspects, str]] = ...) -> None: ...
