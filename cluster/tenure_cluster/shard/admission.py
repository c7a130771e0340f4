"""The checks that a request passes before it may enter the log.

Every replica applies a committed entry, so one that failed to apply would stop them all. A bad
command is therefore replaced by its refusal before it is proposed. The refusal goes into the log,
so that a repeat of the write gets the same answer.

A request from a newer client is refused as UNSUPPORTED, never run in part. It is recognized by a
kind of command, a verb, an action or a batch version beyond those that this code knows.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import UInt32Value

from tenure_broker import Shard
from tenure_cluster import timing
from tenure_cluster.config.policy import Policy
from tenure_cluster.security.access import OPEN, Access, Right
from tenure_cluster.shard import hand_ons
from tenure_proto import _rules, batches, limits, tokens
from tenure_proto.refusals import RefusedError, invalid
from tenure_proto.units import format_duration
from tenure_proto.v1.commands_pb2 import (
    Append,
    Cancel,
    Command,
    Complete,
    Cursor,
    Reschedule,
    Settle,
    Sweep,
    Verb,
    Write,
)
from tenure_proto.v1.link_pb2 import Attach
from tenure_proto.v1.records_pb2 import Batch
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import Start, StreamInfo

RULES_BY_KIND = {"append": 1, "settle": 1, "sweep": 1}
RULES_BY_KIND |= {"complete": 2, "cancel": 2, "reschedule": 2, "seek": 2}
"""The version of the rules that added each kind of command."""
_UNKNOWN_RULES = _rules.NEWEST + 1
"""The oldest rules that could have added a feature that this code does not know."""

RequireRules: TypeAlias = Callable[[int, str], None]
"""Given a version of the rules and the feature that needs it, refuses unless it is active."""

_COMMAND_BYTES = 300
"""An upper bound on an encoded command, not counting its batch, reason and lists of numbers."""
_NUMBER_BYTES = 10
_COMMAND_ITEMS = 8
"""Counting each command as this many records keeps an entry to about a thousand of them."""
_SWEEP_ITEMS = 1024
"""A sweep is short to encode, but takes as long to apply as about this many records."""
_AMEND_ITEMS = 16
"""The same for a cancel or a reschedule."""


@dataclass(slots=True)
class Cost:
    """How much of an entry a write takes up, in bytes and in items (records and ranges)."""

    bytes: int = 0
    items: int = 0
    settled: int = 0
    """How many records it settles."""
    appended: dict[str, int] = field(default_factory=dict)
    """How many records it appends to each stream."""


@dataclass(frozen=True)
class Admission:
    policy: Policy
    short_of_space: Callable[[], str | None]
    """Names a node of the shard whose disk is nearly full, if there is one."""
    require_rules: RequireRules
    shard_id: int
    find_stream: Callable[[str], StreamInfo]
    """Looks in this node's copy of the catalog, and refuses a name that is not there."""
    check_seek: Callable[[Start, StreamInfo | None], None]
    wall_ms: Callable[[], int]

    def admit(self, write: Write, access: Access, shard: Shard) -> Cost:
        """Replace each bad command by its refusal. Raise if the write as a whole is too large."""
        commands = write.commands
        count = len(commands)
        limits.check_size("the write", count, limits.MAX_WRITE_COMMANDS, "commands")
        cost = Cost(bytes=_COMMAND_BYTES, items=1)
        items = 0
        for command in commands:
            try:
                if access is not OPEN:
                    _authorize(command, access, shard)
                items += self._admit_command(command, cost, shard)
            except RefusedError as error:
                command.refused.CopyFrom(error.to_proto())
                cost.bytes += len(error.message.encode())
            limits.check_size("the write", items, limits.MAX_WRITE_ITEMS, "records and ranges")
        write.DiscardUnknownFields()
        if count > 1:
            limits.check_size("the write", cost.bytes, 2 * limits.MAX_WRITE_BYTES)
        cost.bytes += _COMMAND_BYTES * count
        cost.items += items + _COMMAND_ITEMS * count
        return cost

    def check_attach(self, attach: Attach) -> None:
        self.check_group(attach.stream, attach.group)
        if attach.lease_ms:
            limits.check_lease(attach.lease_ms)

    def check_group(self, stream: str, group: str) -> None:
        self.policy.require_groups()
        limits.check_name("stream", stream)
        limits.check_name("group", group)

    def check_space(self) -> None:
        if node := self.short_of_space():
            raise RefusedError(
                Refusal.DISK_FULL,
                f"the disk of node {node} is nearly full; "
                "publishing resumes once retention, a deletion or an operator frees space",
            )

    def _admit_command(self, command: Command, cost: Cost, shard: Shard) -> int:
        """Add a command to the cost, and return how many items it has."""
        kind = command.WhichOneof("kind")
        if kind in RULES_BY_KIND and RULES_BY_KIND[kind] > _rules.FIRST:
            self.require_rules(RULES_BY_KIND[kind], f"the command {kind}")
        match kind:
            case "append":
                return self._admit_append(command.append, cost)
            case "settle":
                self.policy.require_groups()
                check_settle(command.settle, self.require_rules)
                numbers = len(command.settle.ranges)
                if command.settle.verb != Verb.EXTEND:
                    cost.settled += sum(command.settle.ranges[1::2])
                texts = command.settle.reason + command.settle.traceback
                cost.bytes += len(texts.encode()) + _NUMBER_BYTES * numbers
                return numbers // 2
            case "sweep":
                self.check_group(command.sweep.stream, command.sweep.group)
                _check_sweep(command.sweep, self.require_rules)
                cost.bytes += _NUMBER_BYTES * len(command.sweep.offsets)
                cost.items += _SWEEP_ITEMS
                return len(command.sweep.offsets)
            case "complete":
                return self._admit_complete(command.complete, cost)
            case "cancel" | "reschedule":
                self._check_amendment(getattr(command, kind))
                cost.items += _AMEND_ITEMS
                return 1
            case "seek":
                self.check_group(command.seek.stream, command.seek.group)
                self.check_seek(command.seek.start, _stream_or_none(shard, command.seek.stream))
                cost.bytes += command.seek.start.ByteSize()
                cost.items += _SWEEP_ITEMS
                return 1
            case _:
                if kind is None and len(UnknownFieldSet(command)):
                    self.require_rules(_UNKNOWN_RULES, "a command of an unknown kind")
                raise invalid(f"a command must be one of {', '.join(RULES_BY_KIND)}")

    def _admit_append(self, append: Append, cost: Cost) -> int:
        stream, encoded = append.stream, append.batch
        limits.check_name("stream", stream)
        count = len(self._check_batch(encoded).payload_sizes)
        self.check_space()
        cost.bytes += len(encoded)
        cost.appended[stream] = cost.appended.get(stream, 0) + count
        return count

    def _admit_complete(self, complete: Complete, cost: Cost) -> int:
        self.policy.require_groups()
        hand_ons.check(complete, self.policy.max_payload_bytes)
        hand_ons.route(complete, self._check_batch, self.find_stream)
        if complete.results or complete.hand_ons:
            self.check_space()
        for each in complete.hand_ons:
            if each.target.shard == self.shard_id:
                stream = each.target.stream
                cost.appended[stream] = cost.appended.get(stream, 0) + len(each.offsets)
        cost.settled += len(complete.offsets)
        cost.bytes += complete.ByteSize()
        cost.items += len(complete.results) + _COMMAND_ITEMS * len(complete.hand_ons)
        return len(complete.offsets) + sum(len(each.offsets) for each in complete.hand_ons)

    def _check_batch(self, encoded: bytes) -> Batch:
        try:
            batch = batches.check(encoded, self.policy.max_payload_bytes)
        except RefusedError:
            if (version := _batch_version(encoded)) > batches.CONTROLS_VERSION:
                self.require_rules(_UNKNOWN_RULES, f"a batch of version {version}")
            raise
        if batches.has_controls(batch):
            self.require_rules(2, _rules.CONTROLS)
            self._check_due_at(max(batch.due_at_ms, default=0))
        return batch

    def _check_amendment(self, command: Cancel | Reschedule) -> None:
        self.check_group(command.stream, command.group)
        limits.check_offset(command.offset)
        if isinstance(command, Reschedule):
            limits.check_delay(command.delay_ms)
            self._check_due_at(command.due_at_ms)

    def _check_due_at(self, due_at_ms: int) -> None:
        limits.check_time("delay", due_at_ms)
        if due_at_ms > self.wall_ms() + limits.MAX_DELAY_MS:
            raise invalid(
                f"delay is {timing.as_text(due_at_ms)}; it must be at most "
                f"{format_duration(limits.MAX_DELAY_MS)} from now"
            )


def _batch_version(encoded: bytes) -> int:
    """Read field 1 alone, since a newer version may lay out the rest differently."""
    with suppress(DecodeError):
        return UInt32Value.FromString(encoded).value
    return 0


def _stream_or_none(shard: Shard, name: str) -> StreamInfo | None:
    """Only applying may say that there is none: a new leader can have entries yet to apply."""
    with suppress(RefusedError):
        return shard.stream(name)
    return None


def _authorize(command: Command, access: Access, shard: Shard) -> None:
    match kind := command.WhichOneof("kind"):
        case "append":
            access.require(Right.PUBLISH, command.append.stream)
        case "sweep" | "seek":
            access.require(Right.ADMIN, getattr(command, kind).stream)
        case "cancel" | "reschedule":
            access.require(Right.CONSUME, getattr(command, kind).stream)
        case "settle" | "complete":
            # The lease names the group, which gives the stream. A lease of an unknown group
            # needs no right, since it settles nothing.
            group = shard.group_by_id(tokens.parse_lease(getattr(command, kind).lease).group_id)
            if group is not None:
                access.require(Right.CONSUME, group.stream)
            for hand_on in command.complete.hand_ons:
                access.require(Right.PUBLISH, hand_on.target.stream)


def check_cursor(cursor: Cursor) -> None:
    if max(cursor.next_offset, cursor.boundary) > limits.MAX_OFFSET:
        raise invalid("the cursor is not one that Tenure gave out")


def check_settle(settle: Settle, require_rules: RequireRules) -> None:
    """Check a settlement, and truncate its reason and its traceback."""
    tokens.parse_lease(settle.lease)
    match settle.verb:
        case Verb.COMPLETE | Verb.RETRY | Verb.FAIL:
            settle.duration_ms = 0
        case Verb.RETRY_AFTER | Verb.RELEASE:
            limits.check_delay(settle.duration_ms)
        case Verb.EXTEND:
            limits.check_lease(settle.duration_ms)
        case _:
            why = f"verb {settle.verb} is none of {', '.join(Verb.keys()[1:])}"
            if settle.verb > max(Verb.values()):
                require_rules(_UNKNOWN_RULES, f"{why}; a newer verb")
            raise invalid(why)
    limits.check_size("the settlement", len(settle.ranges) // 2, limits.MAX_LEASE_RECORDS, "ranges")
    firsts, counts = settle.ranges[::2], settle.ranges[1::2]
    if not counts or len(firsts) != len(counts) or min(counts) == 0:
        raise invalid("ranges must be pairs of a first offset and a count above 0")
    limits.check_offset(max(firsts))
    limits.check_size("the settlement", sum(counts), limits.MAX_LEASE_RECORDS, "records")
    if settle.reason:
        settle.reason = limits.cut_reason(settle.reason)
    if settle.traceback:
        settle.traceback = limits.cut_traceback(settle.traceback)


def _check_sweep(sweep: Sweep, require_rules: RequireRules) -> None:
    match sweep.action:
        case Sweep.REDRIVE | Sweep.DISCARD:
            if sweep.all == bool(sweep.offsets):
                raise invalid("give exactly one of offsets and all")
            if sweep.HasField("before_ms"):
                raise invalid("before_ms is for a purge alone")
        case Sweep.PURGE:
            if sweep.offsets:
                raise invalid("a purge takes no offsets")
        case _:
            why = f"action {sweep.action} is none of REDRIVE, DISCARD, PURGE"
            if sweep.action > max(Sweep.Action.values()):
                require_rules(_UNKNOWN_RULES, f"{why}; a newer action")
            raise invalid(why)
    limits.check_size("the sweep", len(sweep.offsets), limits.MAX_SWEEP_OFFSETS, "offsets")
    limits.check_offset(max(sweep.offsets, default=0))
    check_cursor(sweep.cursor)
