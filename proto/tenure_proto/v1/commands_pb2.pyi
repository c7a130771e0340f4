from tenure_proto.v1 import records_pb2 as _records_pb2
from tenure_proto.v1 import refusal_pb2 as _refusal_pb2
from tenure_proto.v1 import settings_pb2 as _settings_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Verb(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    VERB_UNSPECIFIED: _ClassVar[Verb]
    COMPLETE: _ClassVar[Verb]
    RETRY: _ClassVar[Verb]
    RETRY_AFTER: _ClassVar[Verb]
    FAIL: _ClassVar[Verb]
    RELEASE: _ClassVar[Verb]
    EXTEND: _ClassVar[Verb]
VERB_UNSPECIFIED: Verb
COMPLETE: Verb
RETRY: Verb
RETRY_AFTER: Verb
FAIL: Verb
RELEASE: Verb
EXTEND: Verb

class Write(_message.Message):
    __slots__ = ("sequence", "answered", "commands")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ANSWERED_FIELD_NUMBER: _ClassVar[int]
    COMMANDS_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    answered: int
    commands: _containers.RepeatedCompositeFieldContainer[Command]
    def __init__(self, sequence: _Optional[int] = ..., answered: _Optional[int] = ..., commands: _Optional[_Iterable[_Union[Command, _Mapping]]] = ...) -> None: ...

class Command(_message.Message):
    __slots__ = ("append", "settle", "sweep", "refused", "complete", "cancel", "reschedule", "seek")
    APPEND_FIELD_NUMBER: _ClassVar[int]
    SETTLE_FIELD_NUMBER: _ClassVar[int]
    SWEEP_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    RESCHEDULE_FIELD_NUMBER: _ClassVar[int]
    SEEK_FIELD_NUMBER: _ClassVar[int]
    append: Append
    settle: Settle
    sweep: Sweep
    refused: _refusal_pb2.Refusal
    complete: Complete
    cancel: Cancel
    reschedule: Reschedule
    seek: Seek
    def __init__(self, append: _Optional[_Union[Append, _Mapping]] = ..., settle: _Optional[_Union[Settle, _Mapping]] = ..., sweep: _Optional[_Union[Sweep, _Mapping]] = ..., refused: _Optional[_Union[_refusal_pb2.Refusal, _Mapping]] = ..., complete: _Optional[_Union[Complete, _Mapping]] = ..., cancel: _Optional[_Union[Cancel, _Mapping]] = ..., reschedule: _Optional[_Union[Reschedule, _Mapping]] = ..., seek: _Optional[_Union[Seek, _Mapping]] = ...) -> None: ...

class Append(_message.Message):
    __slots__ = ("stream", "batch", "stream_id")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    STREAM_ID_FIELD_NUMBER: _ClassVar[int]
    stream: str
    batch: bytes
    stream_id: int
    def __init__(self, stream: _Optional[str] = ..., batch: _Optional[bytes] = ..., stream_id: _Optional[int] = ...) -> None: ...

class Settle(_message.Message):
    __slots__ = ("lease", "verb", "ranges", "duration_ms", "reason", "traceback")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    VERB_FIELD_NUMBER: _ClassVar[int]
    RANGES_FIELD_NUMBER: _ClassVar[int]
    DURATION_MS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    lease: str
    verb: Verb
    ranges: _containers.RepeatedScalarFieldContainer[int]
    duration_ms: int
    reason: str
    traceback: str
    def __init__(self, lease: _Optional[str] = ..., verb: _Optional[_Union[Verb, str]] = ..., ranges: _Optional[_Iterable[int]] = ..., duration_ms: _Optional[int] = ..., reason: _Optional[str] = ..., traceback: _Optional[str] = ...) -> None: ...

class Complete(_message.Message):
    __slots__ = ("lease", "offsets", "results", "hand_ons")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    HAND_ONS_FIELD_NUMBER: _ClassVar[int]
    lease: str
    offsets: _containers.RepeatedScalarFieldContainer[int]
    results: _containers.RepeatedCompositeFieldContainer[JobResult]
    hand_ons: _containers.RepeatedCompositeFieldContainer[HandOn]
    def __init__(self, lease: _Optional[str] = ..., offsets: _Optional[_Iterable[int]] = ..., results: _Optional[_Iterable[_Union[JobResult, _Mapping]]] = ..., hand_ons: _Optional[_Iterable[_Union[HandOn, _Mapping]]] = ...) -> None: ...

class JobResult(_message.Message):
    __slots__ = ("offset", "value")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    offset: int
    value: bytes
    def __init__(self, offset: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...

class HandOn(_message.Message):
    __slots__ = ("target", "batch", "offsets")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    target: _settings_pb2.Target
    batch: bytes
    offsets: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, target: _Optional[_Union[_settings_pb2.Target, _Mapping]] = ..., batch: _Optional[bytes] = ..., offsets: _Optional[_Iterable[int]] = ...) -> None: ...

class Cancel(_message.Message):
    __slots__ = ("stream", "group", "offset")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    offset: int
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., offset: _Optional[int] = ...) -> None: ...

class Reschedule(_message.Message):
    __slots__ = ("stream", "group", "offset", "delay_ms", "due_at_ms")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DELAY_MS_FIELD_NUMBER: _ClassVar[int]
    DUE_AT_MS_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    offset: int
    delay_ms: int
    due_at_ms: int
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., offset: _Optional[int] = ..., delay_ms: _Optional[int] = ..., due_at_ms: _Optional[int] = ...) -> None: ...

class Seek(_message.Message):
    __slots__ = ("stream", "group", "start")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    start: _settings_pb2.Start
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., start: _Optional[_Union[_settings_pb2.Start, _Mapping]] = ...) -> None: ...

class Sweep(_message.Message):
    __slots__ = ("stream", "group", "action", "offsets", "all", "before_ms", "cursor")
    class Action(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ACTION_UNSPECIFIED: _ClassVar[Sweep.Action]
        REDRIVE: _ClassVar[Sweep.Action]
        DISCARD: _ClassVar[Sweep.Action]
        PURGE: _ClassVar[Sweep.Action]
    ACTION_UNSPECIFIED: Sweep.Action
    REDRIVE: Sweep.Action
    DISCARD: Sweep.Action
    PURGE: Sweep.Action
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELD_NUMBER: _ClassVar[int]
    BEFORE_MS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    action: Sweep.Action
    offsets: _containers.RepeatedScalarFieldContainer[int]
    all: bool
    before_ms: int
    cursor: Cursor
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., action: _Optional[_Union[Sweep.Action, str]] = ..., offsets: _Optional[_Iterable[int]] = ..., all: bool = ..., before_ms: _Optional[int] = ..., cursor: _Optional[_Union[Cursor, _Mapping]] = ...) -> None: ...

class Cursor(_message.Message):
    __slots__ = ("next_offset", "boundary")
    NEXT_OFFSET_FIELD_NUMBER: _ClassVar[int]
    BOUNDARY_FIELD_NUMBER: _ClassVar[int]
    next_offset: int
    boundary: int
    def __init__(self, next_offset: _Optional[int] = ..., boundary: _Optional[int] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("sequence", "outcomes", "refused")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    outcomes: _containers.RepeatedCompositeFieldContainer[Outcome]
    refused: _refusal_pb2.Refusal
    def __init__(self, sequence: _Optional[int] = ..., outcomes: _Optional[_Iterable[_Union[Outcome, _Mapping]]] = ..., refused: _Optional[_Union[_refusal_pb2.Refusal, _Mapping]] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("appended", "settled", "swept", "refused", "changed")
    APPENDED_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    SWEPT_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    appended: Appended
    settled: Settled
    swept: Swept
    refused: _refusal_pb2.Refusal
    changed: Changed
    def __init__(self, appended: _Optional[_Union[Appended, _Mapping]] = ..., settled: _Optional[_Union[Settled, _Mapping]] = ..., swept: _Optional[_Union[Swept, _Mapping]] = ..., refused: _Optional[_Union[_refusal_pb2.Refusal, _Mapping]] = ..., changed: _Optional[_Union[Changed, _Mapping]] = ...) -> None: ...

class Appended(_message.Message):
    __slots__ = ("first_offset", "duplicate_indexes", "duplicate_offsets")
    FIRST_OFFSET_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_INDEXES_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    first_offset: int
    duplicate_indexes: _containers.RepeatedScalarFieldContainer[int]
    duplicate_offsets: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, first_offset: _Optional[int] = ..., duplicate_indexes: _Optional[_Iterable[int]] = ..., duplicate_offsets: _Optional[_Iterable[int]] = ...) -> None: ...

class Settled(_message.Message):
    __slots__ = ("lost",)
    LOST_FIELD_NUMBER: _ClassVar[int]
    lost: _containers.RepeatedCompositeFieldContainer[Lost]
    def __init__(self, lost: _Optional[_Iterable[_Union[Lost, _Mapping]]] = ...) -> None: ...

class Lost(_message.Message):
    __slots__ = ("first_offset", "count", "state")
    FIRST_OFFSET_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    first_offset: int
    count: int
    state: _records_pb2.State
    def __init__(self, first_offset: _Optional[int] = ..., count: _Optional[int] = ..., state: _Optional[_Union[_records_pb2.State, str]] = ...) -> None: ...

class Swept(_message.Message):
    __slots__ = ("count", "cursor")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    count: int
    cursor: Cursor
    def __init__(self, count: _Optional[int] = ..., cursor: _Optional[_Union[Cursor, _Mapping]] = ...) -> None: ...

class Changed(_message.Message):
    __slots__ = ("changed",)
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    changed: bool
    def __init__(self, changed: bool = ...) -> None: ...
