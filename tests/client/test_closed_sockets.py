"""A closed `AsyncClient` gives its sockets back without the garbage collector's help."""

import contextlib
import gc

import pytest

import tenure
from tenure_cluster.local import LocalCluster
from tenure_cluster.server.sockets import open_descriptors
from tests.waiting import eventually


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """In a process of its own, so that its ends of the connections are not counted."""
    with LocalCluster(tmp_path_factory.mktemp("node"), nodes=1) as node:
        yield node


@pytest.mark.parametrize("fails", [False, True])
async def test_closing_leaves_no_socket_open(node, fails):
    async def use_a_client():
        async with tenure.AsyncClient(node.address) as client:
            with pytest.raises(tenure.NotFound) if fails else contextlib.nullcontext():
                await (client.ledger("none", "none") if fails else client.publish("jobs", b""))

    await use_a_client()  # gRPC keeps some files from its first use.
    before = len(open_descriptors())
    gc.disable()
    try:
        for _ in range(5):
            await use_a_client()
        await eventually(lambda: len(open_descriptors()) <= before, timeout=10)
    finally:
        gc.enable()
