"""Turning the protocol's replies into the `results` that users get."""

from collections.abc import Mapping, Sequence

from tenure._types.results import (
    ConsumerInfo,
    DeadLetter,
    GroupInfo,
    Ledger,
    Location,
    Move,
    NodeState,
    NodeStatus,
    Schedule,
    ShardStatus,
    Start,
    State,
    Status,
    StreamInfo,
    moment,
)
from tenure_proto import limits, rates
from tenure_proto.v1 import admin_pb2, jobs_pb2, records_pb2, settings_pb2

_STATES = {
    records_pb2.READY: State.READY,
    records_pb2.DELAYED: State.DELAYED,
    records_pb2.INFLIGHT: State.INFLIGHT,
    records_pb2.DEAD: State.DEAD,
    records_pb2.ACKED: State.ACKED,
}
_NODE_STATES = {
    admin_pb2.NODE_STATE_ACTIVE: NodeState.ACTIVE,
    admin_pb2.NODE_STATE_RETIRING: NodeState.RETIRING,
    admin_pb2.NODE_STATE_LOST: NodeState.LOST,
}


def state(number: records_pb2.State) -> State | None:
    return _STATES.get(number, State.UNKNOWN) if number else None


def stream_info(
    info: settings_pb2.StreamInfo, sizes: Mapping[int, jobs_pb2.StreamSize] | None = None
) -> StreamInfo:
    """`sizes` is by shard."""
    settings, size_bytes, offsets = info.settings, None, None
    if sizes is not None:
        size_bytes = sum(size.size_bytes for size in sizes.values())
        offsets = {
            shard: range(sizes[shard].first_offset, sizes[shard].end_offset)
            for shard in sorted(sizes)
        }
    return StreamInfo(
        info.name,
        tuple(info.shard_ids),
        len(info.shard_ids),
        settings.max_age_ms / 1000,
        settings.max_bytes,
        settings.dedupe_window_ms / 1000,
        size_bytes,
        offsets,
    )


def group_info(info: settings_pb2.GroupInfo) -> GroupInfo:
    settings = info.settings
    return GroupInfo(
        info.stream,
        info.name,
        settings.lease_ms / 1000,
        settings.max_attempts,
        settings.ordered,
        _start(settings.start),
        max_inflight=settings.max_inflight,
        rate=rates.as_text(settings.rate) if settings.rate.count else None,
        burst=rates.burst(settings),
        max_per_key=settings.max_per_key,
        fair=settings.fair,
        keep_results=limits.keep_results_ms(settings) / 1000,
        paused=settings.paused,
    )


def ledger(parts: Sequence[admin_pb2.Ledger]) -> Ledger:
    """Add up a group's ledgers on its shards."""
    counts = ("published", "ready", "delayed", "inflight", "completed", "dead", "discarded")
    times = [part.oldest_ready_at_ms for part in parts if part.HasField("oldest_ready_at_ms")]
    return Ledger(
        **{name: sum(getattr(part, name) for part in parts) for name in (*counts, "expired")},
        consumers=max((part.consumers for part in parts), default=0),
        oldest_ready_at=moment(min(times)) if times else None,
    )


def dead_letter(letter: admin_pb2.DeadLetter) -> DeadLetter:
    died_at = moment(letter.died_at_ms)
    return DeadLetter(
        letter.shard,
        letter.offset,
        letter.attempts,
        letter.reason,
        died_at,
        letter.traceback or None,
    )


def consumer(parts: Sequence[jobs_pb2.Consumer]) -> ConsumerInfo:
    """Add up what the shards say of one consumer."""
    first, since = parts[0], moment(min(part.since_ms for part in parts))
    held = sum(part.held for part in parts)
    return ConsumerInfo(first.name, first.host or None, first.pid or None, held, since)


def schedule(found: jobs_pb2.Schedule) -> Schedule:
    timing, record = found.timing, found.record
    return Schedule(
        name=found.name,
        stream=found.stream,
        cron=timing.cron or None,
        every=timing.every_ms / 1000 or None,
        tz=timing.tz or "UTC",
        payload=record.payload,
        key=record.key or None,
        headers=dict(sorted(record.headers.items())),
        priority=record.controls.priority,
        expires=record.controls.expires_in_ms / 1000 or None,
        next_at=moment(found.next_ms) if found.HasField("next_ms") else None,
        last_at=moment(found.last_ms) if found.HasField("last_ms") else None,
    )


def location(found: admin_pb2.Location) -> Location:
    return Location(
        state=state(found.state) or State.ACKED,
        attempts=found.attempts,
        holder=found.holder or None,
        deadline=moment(found.deadline_ms) if found.HasField("deadline_ms") else None,
        reason=found.reason or None,
        shard=found.shard,
        offset=found.offset,
        traceback=found.traceback or None,
        expires_at=moment(found.expires_ms) if found.HasField("expires_ms") else None,
    )


def status(reply: admin_pb2.StatusResponse) -> Status:
    nodes, shards = tuple(map(_node, reply.nodes)), tuple(map(_shard, reply.shards))
    return Status(
        reply.cluster_id,
        nodes,
        shards,
        _shard(reply.catalog),
        reply.rules or 1,
        # Version 0.1.0 does not say, but there every shard has all its replicas.
        replicas=reply.replicas or max((len(shard.replicas) for shard in shards), default=0),
        moves=tuple(map(_move, reply.moves)),
        placement_version=reply.placement_version,
    )


def _node(node: admin_pb2.NodeStatus) -> NodeStatus:
    return NodeStatus(
        node.name,
        tuple(node.addresses),
        node.up,
        version=node.version or None,
        max_rules=node.max_rules or None,
        holds_rules=node.holds_rules,
        disk_size_bytes=node.disk.size_bytes if node.HasField("disk") else None,
        disk_free_bytes=node.disk.free_bytes if node.HasField("disk") else None,
        disk_nearly_full=node.disk_nearly_full,
        leaving=node.leaving,
        zone=node.zone or None,
        state=_NODE_STATES.get(node.state, NodeState.UNKNOWN),
    )


def _shard(shard: admin_pb2.ShardStatus) -> ShardStatus:
    applied = {replica.node: replica.applied for replica in shard.replicas}
    learners_applied = {replica.node: replica.applied for replica in shard.learners}
    return ShardStatus(
        shard.id,
        shard.leader or None,
        tuple(applied),
        shard.term,
        applied,
        shard.outbox,
        installing=tuple(
            each.node for each in (*shard.replicas, *shard.learners) if each.installing
        ),
        learners=tuple(learners_applied),
        learners_applied=learners_applied,
        preferred_leader=shard.preferred_leader or None,
    )


def _move(move: admin_pb2.Move) -> Move:
    return Move(
        move.shard,
        tuple(move.arriving),
        tuple(move.leaving),
        move.started,
        move.copied_bytes,
        tuple(move.waiting_for),
    )


def _start(start: settings_pb2.Start) -> Start:
    if start.offsets:
        offsets: dict[int, int] = {}
        for each in start.offsets:
            # Version 0.1.0 lets a shard be named twice, and the shard goes by the first.
            offsets.setdefault(each.shard, each.offset)
        return offsets
    if start.position.HasField("time_ms"):
        return moment(start.position.time_ms)
    return "new" if start.position.HasField("new") else "beginning"
