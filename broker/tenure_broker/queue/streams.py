"""A shard's streams, each with its groups: one row on disk, behind a write-back cache.

Any stream that is looked up while an entry is being applied counts as changed, and is written at
the next save or when it leaves the cache. So no code has to remember to mark its changes.
"""

import math
from collections import OrderedDict

from tenure_broker.log.aside import Aside
from tenure_broker.log.log import Log
from tenure_broker.queue.context import Context
from tenure_broker.queue.group import Group
from tenure_broker.queue.span_index import FIRST_STATES
from tenure_broker.queue.timer_index import TimerIndex
from tenure_broker.storage.schema import GROUP_STREAMS, STREAM_NAMES, STREAMS
from tenure_proto.refusals import not_found, quoted
from tenure_proto.v1.settings_pb2 import StreamInfo
from tenure_proto.v1.state_pb2 import GroupState, StreamState

MAX_CACHED = 8192
"""How many streams and groups stay in memory. One entry or one read may bring in more."""


class Stream:
    __slots__ = (
        "aside",
        "context",
        "groups",
        "id",
        "log",
        "max_age_ms",
        "max_bytes",
        "name",
        "shard_ids",
        "state",
    )

    def __init__(self, context: Context, state: StreamState) -> None:
        self.context = context
        self.state = state
        self.id = state.info.id
        self.name = state.info.name
        self.log = Log(context.store, context.batches, context.batch_cache, state)
        self.aside = Aside(context.store, self.log)
        self.groups = {
            each.info.name: Group(context, self.log, self.aside, each) for each in state.groups
        }
        self._read_settings()

    def update(self, info: StreamInfo) -> None:
        self.state.info.CopyFrom(info)
        self._read_settings()

    def group(self, name: str) -> Group:
        if name not in self.groups:
            raise not_found(f"stream {quoted(self.name)} has no group {quoted(name)}")
        return self.groups[name]

    def _read_settings(self) -> None:
        info = self.state.info
        self.shard_ids = list(info.shard_ids)
        self.max_age_ms = info.settings.max_age_ms or math.inf
        self.max_bytes = -(-info.settings.max_bytes // max(1, len(self.shard_ids))) or math.inf
        """This shard's share. Both limits are infinite if the stream has none."""


class Streams:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._cached: OrderedDict[int, Stream] = OrderedDict()
        """Least recently used first."""
        self._by_name: dict[str, Stream] = {}
        self._groups: dict[int, Group] = {}
        self._is_applying = False
        self._in_use: set[int] = set()
        """The streams that the current entry has looked up. They must stay in the cache."""
        self._to_reschedule: dict[int, Stream] = {}
        self.unsaved: dict[int, Stream] = {}
        self.timers = TimerIndex(context.store)

    # One entry

    def begin_entry(self) -> None:
        self._is_applying = True

    def reschedule(self, stream: Stream) -> Stream:
        """Have the stream's timer worked out again when the entry ends."""
        self._to_reschedule[stream.id] = stream
        return stream

    def end_entry(self) -> list[Stream]:
        """Return the streams to reschedule."""
        streams = list(self._to_reschedule.values())
        self._is_applying = False
        self._to_reschedule.clear()
        self._in_use.clear()
        return streams

    # Looking up

    def by_id(self, stream_id: int) -> Stream | None:
        if stream_id in self._cached:
            return self._use(self._cached[stream_id])
        encoded = self._store.get(STREAMS, (stream_id,))
        return None if encoded is None else self._load(StreamState.FromString(encoded))

    def by_name(self, name: str) -> Stream | None:
        if name in self._by_name:
            return self._use(self._by_name[name])
        for (_, stream_id), _ in self._store.scan(STREAM_NAMES, (name,), limit=1):
            return self.by_id(stream_id)
        return None

    def named(self, name: str) -> Stream:
        stream = self.by_name(name)
        if stream is None:
            raise not_found(f"there is no stream {quoted(name)}")
        return stream

    def group(self, group_id: int) -> Group | None:
        if group := self._groups.get(group_id):
            self._use(self._cached[group.log.stream_id])
            return group
        if group_id < 2**63:  # A client may send any id, but SQLite's integers are signed.
            for (_, stream_id), _ in self._store.scan(GROUP_STREAMS, (group_id,), limit=1):
                self.by_id(stream_id)
        return self._groups.get(group_id)

    def stream_of(self, group: Group) -> Stream:
        return self._cached[group.log.stream_id]

    # Adding and removing

    def add(self, info: StreamInfo) -> Stream:
        self._store.put(STREAM_NAMES, (info.name, info.id))
        stream = self._load(StreamState(info=info))
        self._context.dedupe.begin_stream(stream.state)
        return stream

    def remove(self, stream: Stream) -> None:
        """Remove a stream that has no groups. Its records are left for `commands.garbage`."""
        assert not stream.groups
        self.timers.set(stream.state, math.inf)
        self._evict(stream)
        self._to_reschedule.pop(stream.id, None)
        self.unsaved.pop(stream.id, None)
        self._store.delete(STREAMS, (stream.id,))
        self._store.delete(STREAM_NAMES, (stream.name, stream.id))

    def add_group(self, stream: Stream, state: GroupState) -> Group:
        self._context.dedupe.begin_stream(stream.state)
        stream.state.groups.append(state)
        state, info = stream.state.groups[-1], state.info
        state.lanes.extend([0] * FIRST_STATES)
        group = Group(self._context, stream.log, stream.aside, state)
        stream.groups[info.name] = self._groups[info.id] = group
        self._store.put(GROUP_STREAMS, (info.id, stream.id))
        return group

    def remove_group(self, stream: Stream, group: Group) -> None:
        name = group.state.info.name
        del stream.state.groups[list(stream.groups).index(name)]
        del stream.groups[name], self._groups[group.id]
        self._store.delete(GROUP_STREAMS, (group.id, stream.id))

    # The cache

    def save(self) -> None:
        rows = [((each.id,), each.state.SerializeToString()) for each in self.unsaved.values()]
        self._store.put_many(STREAMS, rows)
        self.unsaved.clear()

    def _use(self, stream: Stream) -> Stream:
        self._cached.move_to_end(stream.id)
        if self._is_applying:
            self._in_use.add(stream.id)
            self.unsaved[stream.id] = stream
        return stream

    def _load(self, state: StreamState) -> Stream:
        self._make_room()
        stream = Stream(self._context, state)
        self._cached[stream.id] = self._by_name[stream.name] = stream
        self._groups.update((group.id, group) for group in stream.groups.values())
        return self._use(stream)

    def _make_room(self) -> None:
        while len(self._cached) + len(self._groups) > MAX_CACHED:
            oldest = next(iter(self._cached.values()))
            if oldest.id in self._in_use:
                return
            if self.unsaved.pop(oldest.id, None):
                self._store.put(STREAMS, (oldest.id,), oldest.state.SerializeToString())
            self._evict(oldest)

    def _evict(self, stream: Stream) -> None:
        del self._cached[stream.id], self._by_name[stream.name]
        for group in stream.groups.values():
            del self._groups[group.id]
