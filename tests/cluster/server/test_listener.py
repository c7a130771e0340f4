"""The node's gRPC server."""

import asyncio
import logging
from contextlib import closing

import pytest

from tenure_cluster.api.broker import BrokerService
from tenure_cluster.embedded import EmbeddedNode
from tenure_cluster.settings import Settings
from tenure_proto.v1.broker_pb2 import FetchRequest
from tests.cluster.wire import Wire
from tests.waiting import PATIENCE, until

UNANSWERED = "ExecuteBatchError raised in core by servicer method [%s]"


@pytest.mark.parametrize(
    ("message", "method", "is_logged"),
    [
        (UNANSWERED, "/tenure.v1.Broker/Link", False),
        (UNANSWERED, "/tenure.v1.Admin/Status", False),
        (UNANSWERED, "/shop.Orders/Place", True),
        ("Unexpected [KeyError] raised by servicer method [%s]", "/tenure.v1.Broker/Link", True),
    ],
)
def test_a_client_that_leaves_as_its_call_ends_is_no_error(
    server, caplog, message, method, is_logged
):
    """A test cannot force the race inside gRPC, so this logs what gRPC does when it is lost."""
    logging.getLogger("grpc._cython.cygrpc").error(message, method)
    assert (message % method in caplog.messages) == is_logged


def test_a_call_that_is_still_ending_when_the_node_stops_is_no_error(monkeypatch, caplog):
    """Each call takes one more iteration to end, so that one would end in the loop's last."""
    begun = []

    async def end_slowly(_, request):
        begun.append(request)
        try:
            await asyncio.Event().wait()
        finally:
            for _ in range(request.max_bytes):
                await asyncio.sleep(0)

    monkeypatch.setattr(BrokerService, "fetch", end_slowly)
    with EmbeddedNode(Settings(memory=True)) as node:
        wire = Wire(node.address)
        calls = [wire.broker.Fetch.future(FetchRequest(max_bytes=each)) for each in range(100)]
        until(lambda: len(begun) == len(calls))
    with closing(wire):
        assert all(call.exception(PATIENCE) for call in calls)
    assert not [each for each in caplog.messages if "servicer method" in each]
