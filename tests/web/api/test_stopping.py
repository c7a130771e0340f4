"""The health checks, and requests that outlast a gateway or a leader."""

import itertools
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse

from tests.waiting import PATIENCE, until
from tests.web.api.calls import (
    events,
    group_of,
    ok,
    poll,
    problem,
    publish,
    settle,
    settlement,
    unread_request,
)
from tests.web.gateways import gateway_to


def reply_on(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def test_waiting_requests_end_early_and_cleanly_when_the_gateway_stops(node, client, stream):
    shard = client.publish(stream, b"", delay=600).shard
    client.declare_group(stream, "workers")
    with gateway_to(node.address) as gateway, ExitStack() as requests:
        enter, group = requests.enter_context, group_of(stream)
        result = enter(unread_request(gateway, "GET", f"{group}/jobs/{shard}/0/result?wait=300"))
        polled = enter(unread_request(gateway, "POST", f"{group}/poll", '{"wait": 300}'))
        names = (stream, f"{stream}.unmade")
        pages = [
            enter(unread_request(gateway, "GET", f"/v1/streams/{name}/records?start=new&wait=300"))
            for name in names
        ]
        followed = [enter(events(gateway.http, name)) for name in names]
        until(lambda: client.consumers(stream, "workers"))

        gateway.process.terminate()

        assert reply_on(polled) == (200, {"messages": []})
        assert reply_on(result) == (200, {"state": "unfinished"})
        assert [reply_on(each)[1]["records"] for each in pages] == [[], []]
        assert [[event["event"] for event in each] for each in followed] == [["position"]] * 2
        gateway.process.wait(PATIENCE)


def test_a_reader_that_takes_nothing_does_not_keep_the_gateway_running(node, client, stream):
    client.publish_many(stream, [b"x" * 2**20] * 24)
    path = f"/v1/streams/{stream}/events?start=beginning"
    with (
        gateway_to(node.address, "--timeout", 300) as gateway,
        unread_request(gateway, "GET", path) as connection,
    ):
        until(lambda: b"xxx" in connection.recv(4096, socket.MSG_PEEK))
        # By the end of this the gateway has had as long to fill the first reader's buffers.
        with events(gateway.http, stream, start="beginning") as received:
            assert len(list(itertools.islice(received, 25))) == 25

        gateway.process.terminate()

        assert gateway.process.wait(PATIENCE) == 0


async def test_a_stopping_gateway_is_healthy_but_not_ready(inside):
    assert await inside.request("GET", "/readyz").reply() == (200, {"status": "ok"})

    inside.gateway.stopping.set()

    assert (await inside.request("GET", "/readyz").reply())[0] == 503
    assert (await inside.request("GET", "/healthz").reply())[0] == 200


def test_without_a_node_it_is_not_ready_and_certainly_stores_nothing(dead_address):
    with gateway_to(dead_address) as gateway:
        http, body = gateway.http, {"records": [{"text": ""}] * 2}
        ok(http.get("/healthz"))
        detail = problem(http.get("/readyz?timeout=0.1"), 503, "NO_LEADER")["detail"]
        problem(http.post("/v1/streams/a/records?timeout=0.1", json=body), 503, "NO_LEADER")

    assert "127.0.0.1" not in detail


def test_a_failover_neither_repeats_nor_misreports_a_settlement(cluster):
    with gateway_to(cluster.address, "--timeout", PATIENCE) as gateway:
        http = gateway.http
        shard = publish(http, "jobs", *[{"json": n} for n in range(400)])[0]["shard"]
        messages = poll(http, "jobs", limit=400, lease=600)
        leader = ok(http.get("/v1/status"))["shards"][shard]["leader"]

        def complete(message):
            if message["offset"] == 100:
                cluster.kill(leader)
            return settle(http, settlement(message, publish={"done": [{"text": message["text"]}]}))

        with ThreadPoolExecutor(16) as threads:
            results = list(threads.map(complete, messages))

        assert results == [[{"status": "settled"}]] * 400

        def handed_on():
            page = ok(http.get("/v1/streams/done/records?limit=1000"))["records"]
            return len(page) >= 400 and sorted(int(each["text"]) for each in page)

        assert until(handed_on) == list(range(400))
