from tenure_proto.v1 import admin_pb2 as _admin_pb2
from tenure_proto.v1 import raft_pb2 as _raft_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Placement(_message.Message):
    __slots__ = ("version", "members", "replicas", "catalog", "shards", "open_shards", "removed")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    CATALOG_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    OPEN_SHARDS_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    version: int
    members: _containers.RepeatedCompositeFieldContainer[Member]
    replicas: int
    catalog: ShardPlacement
    shards: _containers.RepeatedCompositeFieldContainer[ShardPlacement]
    open_shards: int
    removed: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[int] = ..., members: _Optional[_Iterable[_Union[Member, _Mapping]]] = ..., replicas: _Optional[int] = ..., catalog: _Optional[_Union[ShardPlacement, _Mapping]] = ..., shards: _Optional[_Iterable[_Union[ShardPlacement, _Mapping]]] = ..., open_shards: _Optional[int] = ..., removed: _Optional[_Iterable[str]] = ...) -> None: ...

class Member(_message.Message):
    __slots__ = ("name", "address", "zone", "state", "added_in")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    ZONE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ADDED_IN_FIELD_NUMBER: _ClassVar[int]
    name: str
    address: str
    zone: str
    state: _admin_pb2.NodeState
    added_in: int
    def __init__(self, name: _Optional[str] = ..., address: _Optional[str] = ..., zone: _Optional[str] = ..., state: _Optional[_Union[_admin_pb2.NodeState, str]] = ..., added_in: _Optional[int] = ...) -> None: ...

class ShardPlacement(_message.Message):
    __slots__ = ("configuration", "target", "origin", "planned")
    CONFIGURATION_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    PLANNED_FIELD_NUMBER: _ClassVar[int]
    configuration: _raft_pb2.RaftConfiguration
    target: _containers.RepeatedScalarFieldContainer[str]
    origin: _containers.RepeatedScalarFieldContainer[str]
    planned: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, configuration: _Optional[_Union[_raft_pb2.RaftConfiguration, _Mapping]] = ..., target: _Optional[_Iterable[str]] = ..., origin: _Optional[_Iterable[str]] = ..., planned: _Optional[_Iterable[str]] = ...) -> None: ...
