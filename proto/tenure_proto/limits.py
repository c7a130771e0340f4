"""The limits of the protocol. The server enforces them; the client checks before it sends."""

import re

from tenure_proto.refusals import RefusedError, invalid, quoted
from tenure_proto.units import DAY_MS, HOUR_MS, KIB, MIB, format_duration
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import GroupSettings

DEFAULT_PAYLOAD_BYTES = 8 * MIB
MAX_PAYLOAD_BYTES = 32 * MIB
"""The most that a server's payload limit can be raised to."""
MAX_ENTRY_BYTES = MAX_PAYLOAD_BYTES + MIB
"""The largest entry of a Raft log."""
MAX_MESSAGE_BYTES = MAX_ENTRY_BYTES + 7 * MIB
"""The largest gRPC message that a node or a client must accept."""

MAX_HEADERS = 64
MAX_HEADER_BYTES = 32 * KIB
MAX_KEY_BYTES = KIB
"""For a record's key, and also for its id."""
MAX_REASON_BYTES = 4 * KIB
MAX_TRACEBACK_BYTES = 2 * KIB
MAX_RESULT_BYTES = MIB
MAX_SCHEDULED_BYTES = 32 * KIB
"""For the record of a schedule, with its key and headers."""
MAX_PRIORITY = 100
"""The lowest is its negative."""
MAX_NAME_LENGTH = 200
MAX_CONSUMER_BYTES = 64
"""For a consumer's id."""

MIN_LEASE_MS = 100
MAX_LEASE_MS = 12 * HOUR_MS
MAX_DELAY_MS = 366 * DAY_MS
MAX_WAIT_MS = HOUR_MS
MIN_EVERY_MS = 100
DEFAULT_KEEP_RESULTS_MS = DAY_MS
MAX_ATTEMPTS = 1_000_000
MAX_COUNT = 1_000_000_000
"""For the numbers in a group's limits."""
MAX_OFFSET = 2**62
"""Far beyond any real log, yet low enough that offset + count fits a signed 64-bit integer."""
MIN_TIME_MS = -62_135_596_800_000
MAX_TIME_MS = 253_402_300_799_999
"""The years 1 to 9999 in Unix time: the range of protobuf's Timestamp and Python's datetime."""

MAX_BATCH_BYTES = MIB
"""A batch of a single record may be larger, up to the payload limit."""
MAX_BATCH_RECORDS = 4096
MAX_LEASE_RECORDS = 4096
MAX_DELIVERY_BYTES = 4 * MIB
MAX_SWEEP_OFFSETS = 1024
"""How many offsets one redrive or discard may list."""

# A write is the group of commands that a client sends to a shard under one sequence number.
MAX_WRITE_BYTES = 4 * MIB
MAX_WRITE_COMMANDS = 1024
MAX_WRITE_ITEMS = 8192
"""The sum of the records, settled ranges and listed offsets in one write."""
MAX_HANDED_ON_RECORDS = 4096
MAX_HAND_ONS = 256
"""How many batches one completion may publish. Each stream takes at least one."""
MAX_UNANSWERED_WRITES = 32
"""How many writes a session may have in flight."""

MAX_STREAMS = 100_000
MAX_GROUPS = 100_000
MAX_GROUPS_PER_STREAM = 1000
MAX_SCHEDULES = 100_000
MAX_SCHEDULES_PER_STREAM = 10_000

SCHEDULED_FOR = "tenure-scheduled-for"
"""The header in which a schedule's record has the time of its slot."""

_NAME = re.compile(rf"[A-Za-z0-9._:-]{{1,{MAX_NAME_LENGTH}}}")


def check_size(what: str, value: int, limit: int, unit: str = "bytes") -> None:
    if value > limit:
        raise RefusedError(
            Refusal.TOO_LARGE, f"{what} has {value:,} {unit}; the limit is {limit:,}"
        )


def check_name(what: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise invalid(
            f"{what} name {quoted(name)} ({len(name):,} characters) must be "
            f"1 to {MAX_NAME_LENGTH} letters, digits, '.', '_', '-' or ':'"
        )


def check_duration(what: str, value_ms: int, least_ms: int, most_ms: int) -> None:
    if not least_ms <= value_ms <= most_ms:
        raise invalid(
            f"{what} is {format_duration(value_ms)}; it must be from "
            f"{format_duration(least_ms)} to {format_duration(most_ms)}"
        )


def check_lease(lease_ms: int) -> None:
    check_duration("lease", lease_ms, MIN_LEASE_MS, MAX_LEASE_MS)


def check_delay(delay_ms: int) -> None:
    check_duration("delay", delay_ms, 0, MAX_DELAY_MS)


def check_priority(priority: int) -> None:
    if not -MAX_PRIORITY <= priority <= MAX_PRIORITY:
        raise invalid(
            f"priority is {priority:,}; it must be from {-MAX_PRIORITY} to {MAX_PRIORITY}"
        )


def check_time(what: str, time_ms: int) -> None:
    if not 0 <= time_ms <= MAX_TIME_MS:
        raise invalid(
            f"{what} is {time_ms:,}, which is outside the years 1970 to 9999; "
            "give milliseconds since the Unix epoch"
        )


def keep_results_ms(settings: GroupSettings) -> int:
    is_given = settings.HasField("keep_results_ms")
    return settings.keep_results_ms if is_given else DEFAULT_KEEP_RESULTS_MS


def check_offset(offset: int) -> None:
    if not 0 <= offset <= MAX_OFFSET:
        raise invalid(f"offset is {offset:,}; it must be from 0 to {MAX_OFFSET:,}")


def nearest_time_ms(time_ms: int) -> int:
    """The nearest wall-clock time that is within the limits."""
    return min(max(time_ms, MIN_TIME_MS), MAX_TIME_MS)


def cut_reason(reason: str) -> str:
    """Make any text a valid reason: UTF-8, truncated to the limit at a character boundary."""
    encoded = reason[:MAX_REASON_BYTES].encode(errors="replace")
    return encoded[:MAX_REASON_BYTES].decode(errors="ignore")


def cut_traceback(traceback: str) -> str:
    """Like `cut_reason`, but keep the end, where the error is."""
    encoded = traceback[-MAX_TRACEBACK_BYTES:].encode(errors="replace")
    return encoded[-MAX_TRACEBACK_BYTES:].decode(errors="ignore")
