from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class BackupHeader(_message.Message):
    __slots__ = ("cluster_id", "shards", "taken_at_ms")
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    TAKEN_AT_MS_FIELD_NUMBER: _ClassVar[int]
    cluster_id: str
    shards: int
    taken_at_ms: int
    def __init__(self, cluster_id: _Optional[str] = ..., shards: _Optional[int] = ..., taken_at_ms: _Optional[int] = ...) -> None: ...
