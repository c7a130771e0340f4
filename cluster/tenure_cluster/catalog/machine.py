"""The catalog's state machine.

It holds the placement, every stream, group and schedule, and which shards each stream is on. Each
change takes the next catalog version, and reaches the shards that it concerns through `outbox`.

The id of a stream or a group is the version that created it, so no id is used twice. An entry
that is refused changes nothing. Defaults and the wall clock come in the entry, so that all replicas
reach the same state.
"""

from collections.abc import Generator, Sequence
from pathlib import Path

from tenure_broker import Importer, Schema, Store, Table
from tenure_cluster.catalog import declarations, deletions, outbox, schedules
from tenure_proto import _rules, limits
from tenure_proto.formats import UnknownFormatError
from tenure_proto.refusals import RefusedError, not_found
from tenure_proto.v1.admin_pb2 import GroupRequest, ResolveResponse, StreamRequest
from tenure_proto.v1.catalog_pb2 import CatalogEntry, CatalogState, Declare, DeclareSchedule, Found
from tenure_proto.v1.jobs_pb2 import DeleteScheduleRequest
from tenure_proto.v1.log_pb2 import Configure
from tenure_proto.v1.placement_pb2 import Placement
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import GroupInfo, StreamInfo

_STATE = Table[tuple[int]]("state", key=(int,))
_STREAMS = Table[tuple[str]]("streams", key=(str,))
_GROUPS = Table[tuple[str, str]]("groups", key=(str, str))
SCHEMA = Schema(
    version=_rules.NEWEST,
    tables=(_STATE, _STREAMS, _GROUPS, outbox.TABLE, *deletions.TABLES, *schedules.TABLES),
)

_STREAMS_PER_PAGE = 1000


class Catalog:
    def __init__(self, path: Path | None) -> None:
        self._store = Store(path, SCHEMA, create_version=_rules.FIRST)
        self.applied = self._store.applied
        self.state = CatalogState.FromString(self._store.get(_STATE, (0,)) or b"")
        self._deletions = deletions.Deletions(self._store, self.state)
        self._outbox = outbox.Outbox(self._store, self.state)
        self.schedules = schedules.Schedules(self._store, self.state)

    @staticmethod
    def importer(path: Path, source: str = "") -> Importer:
        return Importer(path, SCHEMA, source)

    # Reading.

    @property
    def rules(self) -> int:
        """The active rules, which are also the database's format version."""
        return self._store.version

    @property
    def notes_defaults(self) -> bool:
        """Whether a new stream or group lists the settings that nobody has given."""
        return self.rules >= 2

    def resolve(self, stream: str, group: str = "") -> ResolveResponse:
        """Look up a stream and, unless the name is empty, a group of it."""
        found = ResolveResponse(stream=self._stream(stream))
        if not found.HasField("stream"):
            raise not_found(f"there is no {_describe(stream)}")
        if group:
            info = self._group(stream, group)
            if info is None:
                raise not_found(f"there is no {_describe(stream, group)}")
            found.group.CopyFrom(info)
        return found

    def streams(self, after: str) -> list[StreamInfo]:
        """One page of the streams whose names sort after `after`."""
        # A space sorts before every character of a name, so this skips only `after` itself.
        rows = self._store.scan(_STREAMS, start=(after + " ",), limit=_STREAMS_PER_PAGE)
        return [StreamInfo.FromString(row) for _, row in rows]

    def groups(self, stream: str) -> list[GroupInfo]:
        return [GroupInfo.FromString(row) for _, row in self._store.walk(_GROUPS, (stream,))]

    def group_names(self, limit: int, after: tuple[str, str] = ("", "")) -> list[tuple[str, str]]:
        """The next (stream, group) pairs, in sorted order."""
        stream, group = after
        rows = self._store.scan(_GROUPS, start=(stream, group + " "), limit=limit)
        return [names for names, _ in rows]

    def undelivered(self, shard: int, limit: int) -> list[Configure]:
        return self._outbox.undelivered(shard, limit)

    def is_delivered(self, version: int, shard_ids: Sequence[int]) -> bool:
        return self._outbox.is_delivered(version, shard_ids)

    # Applying.

    def apply(self, index: int, term: int, command: bytes) -> ResolveResponse | RefusedError:
        """Return the stream and group that the entry names, or what a deletion removed."""
        entry = CatalogEntry.FromString(command)
        if command and not _rules.FIRST <= entry.rules <= _rules.NEWEST:
            raise UnknownFormatError(
                f"entry {index} of the catalog has rules version {entry.rules}; "
                f"this version of Tenure knows up to {_rules.NEWEST}"
            )
        self.applied = (index, term)
        try:
            return self._run(entry) or ResolveResponse()
        except RefusedError as error:
            return error

    def _run(self, entry: CatalogEntry) -> ResolveResponse | None:
        match entry.WhichOneof("kind"):
            case "found":
                self._found(entry.found)
            case "declare":
                return self._declare(entry.declare, entry.wall_ms)
            case "update_stream":
                return self._update_stream(entry.update_stream)
            case "update_group":
                return self._update_group(entry.update_group)
            case "delete_stream":
                stream = entry.delete_stream
                return self._delete(stream.name, "", stream.request_id, entry.wall_ms)
            case "delete_group":
                group = entry.delete_group
                return self._delete(group.stream, group.name, group.request_id, entry.wall_ms)
            case "declare_schedule":
                return self._declare_schedule(entry.declare_schedule)
            case "delete_schedule":
                return self._delete_schedule(entry.delete_schedule, entry.wall_ms)
            case "delivered":
                self._outbox.confirm(entry.delivered.shard, entry.delivered.version)
            case "placement" if self.rules >= 2:
                self._place(entry.placement)
            case "activate":
                self._store.migrate(entry.activate.rules)
        return None

    def _found(self, found: Found) -> None:
        if not self.state.cluster_id:
            self.state.cluster_id = found.cluster_id
            self._open_shards(found.shards)

    def _place(self, placement: Placement) -> None:
        if placement.version > self.state.placement.version:
            self.state.placement.CopyFrom(placement)
            self._open_shards(placement.open_shards)

    def _open_shards(self, count: int) -> None:
        for _ in range(count - len(self.state.shards)):
            self.state.shards.add()

    def _declare(self, declare: Declare, wall_ms: int) -> ResolveResponse:
        name = declare.stream
        stream = self._stream(name)
        group = self._group(name, declare.group)
        # Every check comes before the first change, since a refusal changes nothing.
        if stream is None:
            self._check_new_stream(declare, wall_ms)
        else:
            declarations.require_same(_describe(name), stream, declare.stream_settings)
            declarations.check_fit(declare.group_settings, name, len(stream.shard_ids))
        if group is not None:
            declarations.require_same(_describe(name, group.name), group, declare.group_settings)
        elif declare.group:
            self._check_new_group(declare, wall_ms)
            if stream is not None:
                declarations.check_start_shards(declare.group_settings.start, stream)
        if stream is None:
            stream = self._create_stream(declare)
        elif (changed := declarations.updated(stream, declare.stream_settings)) != stream:
            self._outbox.check_room(stream.shard_ids, changes=2)
            self._put_stream(stream := changed)
        if declare.group:
            group = self._declare_group(stream, group, declare)
        return ResolveResponse(stream=stream, group=group)

    def _declare_group(
        self, stream: StreamInfo, earlier: GroupInfo | None, declare: Declare
    ) -> GroupInfo:
        defaults, given = declare.group_defaults, declare.group_settings
        if earlier is not None:
            group = declarations.updated(earlier, given)
        else:
            group = GroupInfo(
                stream=stream.name,
                name=declare.group,
                id=self.state.version + 1,
                settings=declarations.merged(defaults, given),
                defaulted=declarations.defaulted(defaults, given) if self.notes_defaults else (),
            )
        if group != earlier:
            self._outbox.check_room(stream.shard_ids, changes=1)
            self.state.groups += earlier is None
            self._put_group(stream, group)
        return group

    def _check_new_stream(self, declare: Declare, wall_ms: int) -> None:
        self._check_not_deleted(declare, "", wall_ms)
        if declare.stream_settings.shards > len(self.state.shards):
            raise RefusedError(
                Refusal.BUSY,
                f"only {len(self.state.shards)} shards are open, and the new ones still lack "
                "replicas; try again",
            )
        limits.check_size(
            "with this stream the cluster", self.state.streams + 1, limits.MAX_STREAMS, "streams"
        )

    def _check_new_group(self, declare: Declare, wall_ms: int) -> None:
        self._check_not_deleted(declare, declare.group, wall_ms)
        limits.check_size(
            "with this group the cluster", self.state.groups + 1, limits.MAX_GROUPS, "groups"
        )
        count = len(self.groups(declare.stream)) + 1
        limits.check_size(
            "with this group the stream", count, limits.MAX_GROUPS_PER_STREAM, "groups"
        )

    def _check_not_deleted(self, declare: Declare, group: str, wall_ms: int) -> None:
        if declare.implicit and self._deletions.is_recent(declare.stream, group, wall_ms):
            raise not_found(
                f"{_describe(declare.stream, group)} was deleted within the last day; "
                "until then only declaring it creates it again"
            )

    def _create_stream(self, declare: Declare) -> StreamInfo:
        chosen = declarations.merged(declare.stream_defaults, declare.stream_settings)
        loads = self.state.shards
        emptiest = sorted(
            declare.shard_ids or range(len(loads)), key=lambda shard: (loads[shard].streams, shard)
        )
        shard_ids = sorted(emptiest[: chosen.shards])
        self._outbox.check_room(shard_ids, changes=2)
        defaulted = declarations.defaulted(declare.stream_defaults, declare.stream_settings)
        stream = StreamInfo(
            name=declare.stream,
            id=self.state.version + 1,
            shard_ids=shard_ids,
            settings=chosen,
            defaulted=defaulted if self.notes_defaults else (),
        )
        self.state.streams += 1
        for shard in shard_ids:
            loads[shard].streams += 1
        self._put_stream(stream)
        return stream

    def _update_stream(self, request: StreamRequest) -> ResolveResponse:
        found = self.resolve(request.name)
        what = _describe(request.name)
        declarations.require_same(what, found.stream, request.settings, only_fixed=True)
        self._outbox.check_room(found.stream.shard_ids, changes=1)
        found.stream.CopyFrom(declarations.updated(found.stream, request.settings))
        self._put_stream(found.stream)
        return found

    def _update_group(self, request: GroupRequest) -> ResolveResponse:
        found = self.resolve(request.stream, request.name)
        what = _describe(request.stream, request.name)
        declarations.require_same(what, found.group, request.settings, only_fixed=True)
        declarations.check_fit(request.settings, request.stream, len(found.stream.shard_ids))
        self._outbox.check_room(found.stream.shard_ids, changes=1)
        found.group.CopyFrom(declarations.updated(found.group, request.settings))
        self._put_group(found.stream, found.group)
        return found

    def _delete(self, stream: str, group: str, request_id: str, wall_ms: int) -> ResolveResponse:
        if self._deletions.was_by(stream, group, request_id):
            # A retry. The stream's list of shards may be gone, so the caller waits for them all.
            return _awaiting(self._all_shards)
        found = self.resolve(stream, group)
        shard_ids = found.stream.shard_ids
        scheduled = [] if group else self.schedules.names(stream)
        told = self._all_shards if scheduled else shard_ids  # Any shard may fire a schedule.
        self._outbox.check_room(told, changes=1)
        self.schedules.delete(stream, scheduled)
        names = [group] if group else [each.name for each in self.groups(stream)]
        self._store.delete_many(_GROUPS, [(stream, name) for name in names])
        self.state.groups -= len(names)
        if group:
            self._outbox.post(shard_ids, Configure(delete_group_id=found.group.id))
        else:
            self._store.delete(_STREAMS, (stream,))
            self.state.streams -= 1
            for shard in shard_ids:
                self.state.shards[shard].streams -= 1
            self._outbox.post(told, Configure(delete_stream_id=found.stream.id))
        self._deletions.add(stream, group, request_id, wall_ms)
        return _awaiting(told) if scheduled else found

    def _declare_schedule(self, declare: DeclareSchedule) -> ResolveResponse:
        name = declare.schedule.target.stream
        earlier = self.schedules.get(declare.schedule.name)
        self.schedules.check_room(name, earlier)
        self._outbox.check_room(self._all_shards, changes=2)
        stream = self._declare(
            Declare(stream=name, stream_defaults=declare.stream_defaults), 0
        ).stream
        schedule = schedules.placed(declare.schedule, earlier, stream, self.state.version + 1)
        if schedule != earlier:
            self.schedules.put(schedule)
            self._outbox.post([schedule.shard], Configure(schedule=schedule))
        return _awaiting([schedule.shard, *stream.shard_ids])

    def _delete_schedule(self, request: DeleteScheduleRequest, wall_ms: int) -> ResolveResponse:
        if self._deletions.was_by("", request.name, request.request_id):
            return _awaiting(self._all_shards)
        schedule = self.schedules.get(request.name)
        if schedule is None:
            raise not_found(f"there is no schedule {request.name!r}")
        self._outbox.check_room([schedule.shard], changes=1)
        self.schedules.delete(schedule.target.stream, [schedule.name])
        self._outbox.post([schedule.shard], Configure(delete_schedule_id=schedule.id))
        self._deletions.add("", request.name, request.request_id, wall_ms)
        return _awaiting([schedule.shard])

    def refound(self, cluster_id: str, version: int) -> None:
        """Make this the catalog of a restored cluster.

        The shards must already have every change, and none may be past `version`.
        """
        self.state.cluster_id, self.state.version = cluster_id, version
        for shard, load in enumerate(self.state.shards):
            self._outbox.confirm(shard, load.posted)
            load.restored = True
        # Confirming this empty change clears a shard's `restored` flag. A shard that missed the
        # restore never can, since `Router.shard_leader` refuses to serve it.
        self._outbox.post(self._all_shards, Configure())

    # Rows.

    @property
    def _all_shards(self) -> Sequence[int]:
        return range(len(self.state.shards))

    def _stream(self, name: str) -> StreamInfo | None:
        row = self._store.get(_STREAMS, (name,))
        return None if row is None else StreamInfo.FromString(row)

    def _group(self, stream: str, name: str) -> GroupInfo | None:
        row = self._store.get(_GROUPS, (stream, name))
        return None if row is None else GroupInfo.FromString(row)

    def _put_stream(self, stream: StreamInfo) -> None:
        self._store.put(_STREAMS, (stream.name,), stream.SerializeToString())
        self._outbox.post(stream.shard_ids, Configure(stream=stream))

    def _put_group(self, stream: StreamInfo, group: GroupInfo) -> None:
        self._store.put(_GROUPS, (stream.name, group.name), group.SerializeToString())
        self._outbox.post(stream.shard_ids, Configure(group=group))

    # The database.

    @property
    def configuration(self) -> bytes:
        return self._store.configuration

    @configuration.setter
    def configuration(self, encoded: bytes) -> None:
        self._store.configuration = encoded

    @property
    def unsaved_bytes(self) -> int:
        return self._store.unsaved_bytes

    def save(self) -> None:
        self._store.put(_STATE, (0,), self.state.SerializeToString())
        self._store.save(self.applied)

    def make_durable(self) -> None:
        self._store.make_durable()

    @property
    def accepts_writes(self) -> bool:
        """Whether another entry may be applied while `make_durable` runs."""
        return self._store.accepts_writes

    def export(self) -> Generator[bytes, None, None]:
        return self._store.export()

    def close(self) -> None:
        self._store.close()


def _awaiting(shard_ids: Sequence[int]) -> ResolveResponse:
    """A result that says only which shards must have the change before its caller is answered."""
    return ResolveResponse(stream=StreamInfo(shard_ids=shard_ids))


def _describe(stream: str, group: str = "") -> str:
    return f"group {group!r} of stream {stream!r}" if group else f"stream {stream!r}"
