from tenure_proto.v1 import admin_pb2 as _admin_pb2
from tenure_proto.v1 import jobs_pb2 as _jobs_pb2
from tenure_proto.v1 import log_pb2 as _log_pb2
from tenure_proto.v1 import placement_pb2 as _placement_pb2
from tenure_proto.v1 import settings_pb2 as _settings_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CatalogEntry(_message.Message):
    __slots__ = ("rules", "wall_ms", "found", "declare", "update_stream", "update_group", "delete_stream", "delete_group", "delivered", "activate", "declare_schedule", "delete_schedule", "placement")
    RULES_FIELD_NUMBER: _ClassVar[int]
    WALL_MS_FIELD_NUMBER: _ClassVar[int]
    FOUND_FIELD_NUMBER: _ClassVar[int]
    DECLARE_FIELD_NUMBER: _ClassVar[int]
    UPDATE_STREAM_FIELD_NUMBER: _ClassVar[int]
    UPDATE_GROUP_FIELD_NUMBER: _ClassVar[int]
    DELETE_STREAM_FIELD_NUMBER: _ClassVar[int]
    DELETE_GROUP_FIELD_NUMBER: _ClassVar[int]
    DELIVERED_FIELD_NUMBER: _ClassVar[int]
    ACTIVATE_FIELD_NUMBER: _ClassVar[int]
    DECLARE_SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    DELETE_SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    PLACEMENT_FIELD_NUMBER: _ClassVar[int]
    rules: int
    wall_ms: int
    found: Found
    declare: Declare
    update_stream: _admin_pb2.StreamRequest
    update_group: _admin_pb2.GroupRequest
    delete_stream: _admin_pb2.DeleteStreamRequest
    delete_group: _admin_pb2.DeleteGroupRequest
    delivered: Delivered
    activate: _log_pb2.Activate
    declare_schedule: DeclareSchedule
    delete_schedule: _jobs_pb2.DeleteScheduleRequest
    placement: _placement_pb2.Placement
    def __init__(self, rules: _Optional[int] = ..., wall_ms: _Optional[int] = ..., found: _Optional[_Union[Found, _Mapping]] = ..., declare: _Optional[_Union[Declare, _Mapping]] = ..., update_stream: _Optional[_Union[_admin_pb2.StreamRequest, _Mapping]] = ..., update_group: _Optional[_Union[_admin_pb2.GroupRequest, _Mapping]] = ..., delete_stream: _Optional[_Union[_admin_pb2.DeleteStreamRequest, _Mapping]] = ..., delete_group: _Optional[_Union[_admin_pb2.DeleteGroupRequest, _Mapping]] = ..., delivered: _Optional[_Union[Delivered, _Mapping]] = ..., activate: _Optional[_Union[_log_pb2.Activate, _Mapping]] = ..., declare_schedule: _Optional[_Union[DeclareSchedule, _Mapping]] = ..., delete_schedule: _Optional[_Union[_jobs_pb2.DeleteScheduleRequest, _Mapping]] = ..., placement: _Optional[_Union[_placement_pb2.Placement, _Mapping]] = ...) -> None: ...

class Found(_message.Message):
    __slots__ = ("cluster_id", "shards")
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    cluster_id: str
    shards: int
    def __init__(self, cluster_id: _Optional[str] = ..., shards: _Optional[int] = ...) -> None: ...

class Declare(_message.Message):
    __slots__ = ("stream", "group", "stream_settings", "group_settings", "stream_defaults", "group_defaults", "implicit", "shard_ids")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    STREAM_SETTINGS_FIELD_NUMBER: _ClassVar[int]
    GROUP_SETTINGS_FIELD_NUMBER: _ClassVar[int]
    STREAM_DEFAULTS_FIELD_NUMBER: _ClassVar[int]
    GROUP_DEFAULTS_FIELD_NUMBER: _ClassVar[int]
    IMPLICIT_FIELD_NUMBER: _ClassVar[int]
    SHARD_IDS_FIELD_NUMBER: _ClassVar[int]
    stream: str
    group: str
    stream_settings: _settings_pb2.StreamSettings
    group_settings: _settings_pb2.GroupSettings
    stream_defaults: _settings_pb2.StreamSettings
    group_defaults: _settings_pb2.GroupSettings
    implicit: bool
    shard_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, stream: _Optional[str] = ..., group: _Optional[str] = ..., stream_settings: _Optional[_Union[_settings_pb2.StreamSettings, _Mapping]] = ..., group_settings: _Optional[_Union[_settings_pb2.GroupSettings, _Mapping]] = ..., stream_defaults: _Optional[_Union[_settings_pb2.StreamSettings, _Mapping]] = ..., group_defaults: _Optional[_Union[_settings_pb2.GroupSettings, _Mapping]] = ..., implicit: bool = ..., shard_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class DeclareSchedule(_message.Message):
    __slots__ = ("schedule", "stream_defaults")
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    STREAM_DEFAULTS_FIELD_NUMBER: _ClassVar[int]
    schedule: _settings_pb2.ScheduleInfo
    stream_defaults: _settings_pb2.StreamSettings
    def __init__(self, schedule: _Optional[_Union[_settings_pb2.ScheduleInfo, _Mapping]] = ..., stream_defaults: _Optional[_Union[_settings_pb2.StreamSettings, _Mapping]] = ...) -> None: ...

class Delivered(_message.Message):
    __slots__ = ("shard", "version")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    shard: int
    version: int
    def __init__(self, shard: _Optional[int] = ..., version: _Optional[int] = ...) -> None: ...

class CatalogState(_message.Message):
    __slots__ = ("cluster_id", "version", "streams", "groups", "deletions", "shards", "schedules", "placement")
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    DELETIONS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    SCHEDULES_FIELD_NUMBER: _ClassVar[int]
    PLACEMENT_FIELD_NUMBER: _ClassVar[int]
    cluster_id: str
    version: int
    streams: int
    groups: int
    deletions: int
    shards: _containers.RepeatedCompositeFieldContainer[ShardLoad]
    schedules: int
    placement: _placement_pb2.Placement
    def __init__(self, cluster_id: _Optional[str] = ..., version: _Optional[int] = ..., streams: _Optional[int] = ..., groups: _Optional[int] = ..., deletions: _Optional[int] = ..., shards: _Optional[_Iterable[_Union[ShardLoad, _Mapping]]] = ..., schedules: _Optional[int] = ..., placement: _Optional[_Union[_placement_pb2.Placement, _Mapping]] = ...) -> None: ...

class ShardLoad(_message.Message):
    __slots__ = ("streams", "posted", "delivered", "undelivered", "restored")
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    POSTED_FIELD_NUMBER: _ClassVar[int]
    DELIVERED_FIELD_NUMBER: _ClassVar[int]
    UNDELIVERED_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FIELD_NUMBER: _ClassVar[int]
    streams: int
    posted: int
    delivered: int
    undelivered: int
    restored: bool
    def __init__(self, streams: _Optional[int] = ..., posted: _Optional[int] = ..., delivered: _Optional[int] = ..., undelivered: _Optional[int] = ..., restored: bool = ...) -> None: ...

class Deletion(_message.Message):
    __slots__ = ("wall_ms", "request_id")
    WALL_MS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    wall_ms: int
    request_id: str
    def __init__(self, wall_ms: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...
