"""Applying an Activate: switching the shard to newer rules.

The new rules hold from this operation on, and the database migrates with it. What is left to do is
for the streams' timers. Under rules 1, a stream whose log is pinned by a Delayed record has no
timer for retention, and under rules 2 it needs one. Its groups must also read the ids of their
unfinished records. There may be 100,000 streams, so the following entries reschedule them in
bounded steps.
"""

from tenure_broker.queue.context import Context
from tenure_broker.queue.streams import Streams
from tenure_broker.storage.budget import Budget
from tenure_broker.storage.schema import GROUP_STREAMS


def activate(context: Context, rules: int) -> None:
    if rules > context.rules:
        if not context.dedupe.uses_id_log:
            context.dedupe.begin_id_log()
        context.store.migrate(rules)
        context.state.is_migrating = context.store.first(GROUP_STREAMS) is not None


def migrate_streams(context: Context, streams: Streams, budget: Budget) -> None:
    """Reschedule the next few streams that have groups."""
    # This walks GROUP_STREAMS because STREAMS differs between replicas: a new stream's row is
    # written at the next save, and each replica saves at its own times.
    state = context.state
    while budget:
        row = context.store.first(GROUP_STREAMS, start=(state.migrated_group_id + 1,))
        if row is None:
            state.is_migrating, state.migrated_group_id = False, 0
            return
        (state.migrated_group_id, stream_id), _ = row
        stream = streams.by_id(stream_id)
        assert stream is not None
        context.dedupe.begin_stream(streams.reschedule(stream).state)
        budget.spend(8 + len(stream.groups) // 4)
