"""Making a catalog and its shards agree, when their databases are from different moments.

That happens in a backup, which copies them one after another, and after one of them has lost data.
The catalog's version rises with every change, and the id of a stream or group is the version that
created it. So whatever a shard holds with an id above the catalog's version is something that the
catalog has lost, and it is declared again. In all else the catalog is right, and the shards are
changed to match.

They may also be on different rules: a backup can straddle an activation, and a replica that starts
empty is on the first rules. All are brought to the newest that any of them had, and no further. So
data under rules 1 stays readable by the release that knows no others. Afterwards, for every shard:

    shard.declared() == the catalog's streams on that shard, and their groups
    shard.schedules == the catalog's schedules that the shard fires
    shard.catalog_version <= catalog.state.version
    shard.rules == catalog.rules

Entries are applied straight to the databases and enter no Raft log. That is safe only if a replica
has no peers, or if every peer does the same. So nothing here reads a clock or a random number.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from google.protobuf.message import Message

from tenure_broker import Shard
from tenure_cluster.catalog.machine import Catalog
from tenure_cluster.config.data_dir import replica_directory
from tenure_cluster.raft import database_path
from tenure_cluster.raft.entries import Position
from tenure_cluster.raft.machine import applied_position
from tenure_proto.refusals import CATALOG, RefusedError
from tenure_proto.v1.admin_pb2 import DeleteGroupRequest, DeleteStreamRequest
from tenure_proto.v1.catalog_pb2 import CatalogEntry, Declare, Delivered, Found
from tenure_proto.v1.log_pb2 import Activate, Configure, Entry, Operation
from tenure_proto.v1.settings_pb2 import GroupInfo, StreamInfo


def reconcile(
    directory: Path, cluster_id: str, shards: int, *, new_log_at: Position | None = None
) -> None:
    """Make the databases in `directory` agree, as those of the cluster `cluster_id`.

    `new_log_at` becomes their last applied position, for a Raft log that starts there. They
    then also forget their members, since the new cluster has nodes of its own.
    If this is cut off, it can be run again.
    """

    def each_shard() -> Iterator[tuple[int, Shard]]:
        for shard_id in range(shards):
            with closing(Shard(shard_id, database(directory, shard_id))) as shard:
                yield shard_id, shard

    with closing(Catalog(database(directory, CATALOG))) as catalog:
        rules = max(catalog.rules, *(shard.rules for _, shard in each_shard()))
        if catalog.rules < rules:
            _change(catalog, CatalogEntry(activate=Activate(rules=rules)))
        # This founds a catalog that was lost whole, and changes no other.
        _change(catalog, CatalogEntry(found=Found(cluster_id=cluster_id, shards=shards)))
        known = catalog.state.version
        lost = {i.id: i for _, shard in each_shard() for i in shard.declared() if i.id > known}
        for _, info in sorted(lost.items()):
            _declare_again(catalog, info)
        for _, shard in each_shard():
            _keep_lost_schedules(catalog, shard, known)
        versions = [catalog.state.version]
        for shard_id, shard in each_shard():
            if shard.rules < rules:
                _apply(shard, Operation(activate=Activate(rules=rules)))
            # Schedules first: one that has moved off a deleted stream must keep its last slot.
            changes = [*_schedule_differences(shard, shard_id, catalog)]
            changes += _differences(shard, shard_id, catalog)
            if _reuses_an_id(changes, shard):
                _finish_due_work(shard)
            # The empty change raises `catalog_version` above 0 even on a shard without streams.
            # That is how a node tells a restored shard from one that missed the restore.
            for change in [*changes, Configure()]:
                _configure(shard, change)
            versions.append(shard.catalog_version)
            _save(shard, new_log_at)
        catalog.refound(cluster_id, max(versions))
        if new_log_at is not None:
            catalog.state.ClearField("placement")
        _save(catalog, new_log_at)


def database(directory: Path, shard: int) -> Path:
    """The path of a replica's database in a data directory."""
    return database_path(replica_directory(directory, shard))


def _declare_again(catalog: Catalog, info: StreamInfo | GroupInfo) -> None:
    """Put a stream or group back under its old id, replacing any older one of its name."""
    request_id = f"replaced by {info.id}"
    if isinstance(info, StreamInfo):
        stream = DeleteStreamRequest(name=info.name, request_id=request_id)
        _change(catalog, CatalogEntry(delete_stream=stream))
        declare = Declare(stream=info.name, stream_settings=info.settings, shard_ids=info.shard_ids)
        _make_defaults(info.defaulted, declare.stream_settings, declare.stream_defaults)
    else:
        group = DeleteGroupRequest(stream=info.stream, name=info.name, request_id=request_id)
        _change(catalog, CatalogEntry(delete_group=group))
        declare = Declare(stream=info.stream, group=info.name, group_settings=info.settings)
        _make_defaults(info.defaulted, declare.group_settings, declare.group_defaults)
    # Empty the catalog's outboxes, which are bounded. The shards are changed directly instead.
    for shard_id, load in enumerate(catalog.state.shards):
        if load.undelivered:
            _change(catalog, CatalogEntry(delivered=Delivered(shard=shard_id, version=load.posted)))
    catalog.state.version = info.id - 1  # The next version becomes the id.
    if isinstance(refusal := _change(catalog, CatalogEntry(declare=declare)), RefusedError):
        raise refusal


def _make_defaults(names: Iterable[str], given: Message, defaults: Message) -> None:
    """Move the settings that nobody gave to the defaults, so that a declare can still set them."""
    for name in names:
        setattr(defaults, name, getattr(given, name))
        given.ClearField(name)


def _differences(shard: Shard, shard_id: int, catalog: Catalog) -> Iterator[Configure]:
    """The changes that give a shard the streams and groups which the catalog has for it."""
    held = {info.id: info for info in shard.declared()}
    for info in _declared(catalog, shard_id):
        if held.pop(info.id, None) != info:
            yield Configure(stream=info) if isinstance(info, StreamInfo) else Configure(group=info)
    for info in held.values():
        if isinstance(info, StreamInfo):
            yield Configure(delete_stream_id=info.id)
        else:
            yield Configure(delete_group_id=info.id)


def _keep_lost_schedules(catalog: Catalog, shard: Shard, known_version: int) -> None:
    """Put back those that are newer than the catalog, unless their stream is gone."""
    for schedule in [state.info for state in shard.schedules.after(known_version)]:
        with suppress(RefusedError):
            is_current = (
                catalog.resolve(schedule.target.stream).stream.id == schedule.target.stream_id
            )
            same_name = catalog.schedules.get(schedule.name)
            if is_current and (same_name is None or same_name.id < schedule.id):
                catalog.schedules.put(schedule)
        catalog.state.version = max(catalog.state.version, schedule.id)


def _schedule_differences(shard: Shard, shard_id: int, catalog: Catalog) -> Iterator[Configure]:
    held = {state.info.id: state.info for state in shard.schedules.after(0)}
    for schedule in catalog.schedules:
        if schedule.shard == shard_id and held.pop(schedule.id, None) != schedule:
            yield Configure(schedule=schedule)
    yield from (Configure(delete_schedule_id=schedule_id) for schedule_id in held)


def _reuses_an_id(changes: list[Configure], shard: Shard) -> bool:
    """Whether they bring back a deleted stream or group, whose rows may not be collected yet."""
    declared = {max(change.stream.id, change.group.id) for change in changes}
    added = declared - {info.id for info in shard.declared()}
    return any(0 < each <= shard.catalog_version for each in added)


def _finish_due_work(shard: Shard) -> None:
    """That includes collecting the rows of all that was deleted."""
    while (due_ms := shard.next_due_ms()) is not None and due_ms <= shard.time_ms:
        _apply(shard)


def _declared(catalog: Catalog, shard_id: int) -> Iterator[StreamInfo | GroupInfo]:
    after = ""
    while page := catalog.streams(after):
        for stream in page:
            if shard_id in stream.shard_ids:
                yield stream
                yield from catalog.groups(stream.name)
        after = page[-1].name


def _change(catalog: Catalog, entry: CatalogEntry) -> object:
    entry.rules = max(catalog.rules, entry.activate.rules)
    return catalog.apply(*catalog.applied, entry.SerializeToString())


def _configure(shard: Shard, change: Configure) -> None:
    change.version = shard.catalog_version + 1
    _apply(shard, Operation(configure=change))


def _apply(shard: Shard, *operations: Operation) -> None:
    entry = Entry(
        rules=max([shard.rules, *(each.activate.rules for each in operations)]),
        time_ms=shard.time_ms,
        wall_ms=shard.wall_ms,
        operations=operations,
    )
    shard.apply(*shard.applied, entry.SerializeToString())


def _save(state: Shard | Catalog, new_log_at: Position | None) -> None:
    position = new_log_at or applied_position(state)
    state.apply(position.index, position.term, b"")
    if new_log_at is not None:
        state.configuration = b""
    state.save()
    state.make_durable()
