"""The tables of a shard. This is a stored format.

Each docstring gives a table's key and, after the arrow, its value. Streams go by id, and groups by
`Group.rows_id`, except in GROUP_STREAMS.
A range of offsets is keyed by its end, so a search for `offset + 1` finds the range with `offset`.
"""

from tenure_broker.storage.tables import Schema, Table
from tenure_proto import _rules

SHARD = Table[tuple[int]]("shard", key=(int,))
"""0 -> ShardState"""
SESSIONS = Table[tuple[int]]("sessions", key=(int,), large=True)
"""session -> SessionState"""
LEASES = Table[tuple[int]]("leases", key=(int,), large=True)
"""serial -> LeaseState"""
TIMERS = Table[tuple[int, int]]("timers", key=(int, int))
"""due_ms, stream"""
GARBAGE = Table[tuple[int, int, int]]("garbage", key=(int, int, int))
"""stream, group (0 for the stream itself), the stream's first offset at the deletion -> for a
stream, what is left of its IdLogState"""

STREAMS = Table[tuple[int]]("streams", key=(int,), large=True)
"""stream -> StreamState, with its groups"""
STREAM_NAMES = Table[tuple[str, int]]("stream_names", key=(str, int))
"""name, stream"""
GROUP_STREAMS = Table[tuple[int, int]]("group_streams", key=(int, int))
"""group, stream"""

BATCHES = Table[tuple[int, int]]("batches", key=(int, int), large=True, gapless=True)
"""stream, end -> Batch. Since version 2, for a large one, a pointer into a payload file."""
POINTERS = Table[tuple[int, int]]("pointers", key=(int, int), gapless=True, since=2, local=True)
"""payload file, offset -> the key in BATCHES of the row that points there"""
PAYLOAD_FILES = Table[tuple[int]]("payload_files", key=(int,), since=2, local=True)
"""payload file -> its size, its live bytes, and the journal's name for it"""
EXTENTS = Table[tuple[int, int]]("extents", key=(int, int), large=True, gapless=True)
"""stream, end -> Extent"""
DELAYED_BATCHES = Table[tuple[int, int]]("delaying", key=(int, int))
"""stream, end of a batch that has a delay or, since version 2, a priority or an expiry"""
RESERVATIONS = Table[tuple[int, int, int]]("reservations", key=(int, int, int), since=2)
"""stream, due_ms, end of a batch that is kept aside for groups to come"""
IDS = Table[tuple[int, str]]("ids", key=(int, str))
"""stream, id -> offset and time. Like ID_BATCHES, it gets no new rows since version 2."""
ID_BATCHES = Table[tuple[int, int]]("id_batches", key=(int, int), large=True)
"""stream, end -> IdBatch"""
ID_LOG = Table[tuple[int, int]]("id_log", key=(int, int), large=True, gapless=True, since=2)
"""stream, number -> IdBatch"""
ID_BUCKETS = Table[tuple[int, int]]("id_buckets", key=(int, int), large=True, gapless=True, since=2)
"""depth, place in that level -> a Bucket of the id index"""
ID_DEEP = Table[tuple[int, int]]("id_deep", key=(int, int), large=True, gapless=True, since=2)
"""The same from depth 2 on. These rows last longer, and fewer pages are rewritten if they share
none with the others."""

SPANS = Table[tuple[int, int, int]]("spans", key=(int, int, int))
"""group, SpanState, end -> Span"""
DELAYS = Table[tuple[int, int, int]]("delays", key=(int, int, int))
"""group, due_ms, end of a Delayed span. Since version 2, the same for each span that users see
as Ready, under `ready_times_id` of the group."""
EXPIRIES = Table[tuple[int, int, int]]("expiries", key=(int, int, int), since=2)
"""group, expires_ms, end of a waiting span -> its SpanState"""
KEY_QUEUES = Table[tuple[int, int]]("turns", key=(int, int))
"""group, key's hash -> KeyQueue of an ordered group. Since version 2, the same for the records in
the state QUEUED, under `queued_id` of the group."""
KEY_OVERFLOW = Table[tuple[int, int, int]]("backlogs", key=(int, int, int))
"""The key in KEY_QUEUES, and the rank of a record that does not fit in that KeyQueue"""
OPEN_KEYS = Table[tuple[int, int, int, int]]("open_keys", key=(int, int, int, int), since=2)
"""group, LeasePosition of a key that has a record to lease -> the key's hash"""
TURNS = Table[tuple[int, int]]("last_turns", key=(int, int), since=2)
"""group, page -> when the keys of that page were last served"""
OLD_IDS = Table[tuple[int, str, int]]("old_ids", key=(int, str, int), since=2)
"""group, id, the negative of its record's offset"""
OLD_ID_OFFSETS = Table[tuple[int, int]]("old_id_offsets", key=(int, int), since=2)
"""group, offset -> id"""
ENDINGS = Table[tuple[int, int, int]]("endings", key=(int, int, int), large=True, since=2)
"""group, Scope, end -> Ending"""
ENDING_TIMES = Table[tuple[int, int, int, int]]("ending_times", key=(int, int, int, int), since=2)
"""group, time_ms, Scope, end -> the size of that row of ENDINGS"""

OUTBOX = Table[tuple[int, int, int]]("outbox", key=(int, int, int), large=True, since=2)
"""target stream, target shard, sequence -> OutboxRow"""
OUTBOX_QUEUES = Table[tuple[int, int]]("outbox_queues", key=(int, int), since=2)
"""target stream, target shard -> OutboxQueue"""
SCHEDULES = Table[tuple[int]]("schedules", key=(int,), large=True, since=2)
"""schedule -> ScheduleState"""
SCHEDULE_TIMES = Table[tuple[int, int]]("schedule_times", key=(int, int), since=2)
"""due_ms on the wall clock, schedule"""
STREAM_SCHEDULES = Table[tuple[int, int]]("stream_schedules", key=(int, int), since=2)
"""target stream, schedule -> its due_ms"""

SCHEMA = Schema(
    version=_rules.NEWEST,
    tables=(
        *(SHARD, SESSIONS, LEASES, TIMERS, GARBAGE),
        *(STREAMS, STREAM_NAMES, GROUP_STREAMS),
        *(BATCHES, EXTENTS, DELAYED_BATCHES, IDS, ID_BATCHES),
        *(SPANS, DELAYS, KEY_QUEUES, KEY_OVERFLOW),
        *(RESERVATIONS, ID_LOG, ID_BUCKETS, ID_DEEP),
        *(POINTERS, PAYLOAD_FILES),
        *(EXPIRIES, OPEN_KEYS, TURNS, OLD_IDS, OLD_ID_OFFSETS, ENDINGS, ENDING_TIMES),
        *(OUTBOX, OUTBOX_QUEUES, SCHEDULES, SCHEDULE_TIMES, STREAM_SCHEDULES),
    ),
)
