from contextlib import closing

import pytest

from tenure_broker import Store
from tenure_broker.queue.context import Context
from tenure_broker.queue.streams import Streams
from tenure_broker.storage.schema import SCHEMA
from tenure_proto.v1.settings_pb2 import GroupInfo, StreamInfo
from tenure_proto.v1.state_pb2 import GroupState

LOOKUPS = {
    "by id": lambda streams: streams.by_id(1).state,
    "by name": lambda streams: streams.named("s").state,
    "by group": lambda streams: streams.group(2).log.state,
}


@pytest.mark.parametrize("cached", [True, False], ids=["cached", "on disk"])
@pytest.mark.parametrize("lookup", LOOKUPS)
def test_a_change_is_saved_however_the_entry_found_the_stream(lookup, cached):
    with closing(Store(None, SCHEMA)) as store:
        context = Context(0, store, None)
        streams = Streams(context)
        streams.begin_entry()
        streams.add_group(
            streams.add(StreamInfo(name="s", id=1)), GroupState(info=GroupInfo(name="g", id=2))
        )
        streams.end_entry()
        streams.save()

        streams = streams if cached else Streams(context)
        streams.begin_entry()
        LOOKUPS[lookup](streams).latest_wall_ms = 9
        streams.end_entry()
        streams.save()
        assert Streams(context).by_id(1).state.latest_wall_ms == 9

        LOOKUPS[lookup](streams)
        assert not streams.unsaved
