"""The commands that read every group: at scale, and with part of the cluster down."""

import asyncio
import json
from contextlib import closing

import pytest

from tenure import AsyncClient, Client, OutcomeUnknown, Unavailable
from tenure._api.reads import leaderless
from tenure_cluster.api import admin
from tenure_cluster.local import LocalCluster, free_ports
from tenure_proto.limits import MAX_NAME_LENGTH
from tenure_proto.v1.admin_pb2 import GroupName, LedgersRequest, ListStreamsRequest
from tests.chaos.partitions import Partitions
from tests.cluster.wire import Wire, refusal
from tests.commands import tenure
from tests.waiting import until

NO_TIMEOUT = ("--timeout", "1h")
"""So that a command which waited for its timeout would fail the test."""


def declare(address, streams):
    async def run():
        async with AsyncClient(address, timeout=60) as client:
            await asyncio.gather(*(client.declare_group(stream, "w") for stream in streams))

    asyncio.run(run())


def test_many_streams_take_few_calls_and_top_finds_the_only_backlog(server, client, monkeypatch):
    streams = [f"s{number:04}" for number in range(1100)]
    declare(server.address, streams)
    client.publish_many(streams[-1], ["job"] * 3)
    calls, call = [], leaderless.call
    monkeypatch.setattr(
        leaderless, "call", lambda *arguments: calls.append(arguments[2].method) or call(*arguments)
    )

    listed = tenure("group", "list", "--json").json

    assert [(each["stream"], each["name"]) for each in listed] == [(s, "w") for s in streams]
    assert sum(method != "Status" for method in calls) < 20
    assert tenure("top", "--limit", 1).rows[3].startswith("s1099 w 3 ")
    top = tenure("top", "--limit", 1, "--json").json
    assert (top["groups"][0]["stream"], len(top["groups"]), top["partial"]) == (
        "s1099",
        1100,
        False,
    )
    for command in ("group", "stream"):
        rows = tenure(command, "list").rows
        assert [row.split()[0] for row in rows] == ["STREAM", *streams]


def test_a_node_bounds_each_answer(server, client, monkeypatch):
    monkeypatch.setattr(admin, "_ITEMS_PER_PAGE", 4)
    declare(server.address, "abc")
    [shard] = client.streams()[0].shard_ids
    names = [GroupName(stream="a", group=group) for group in ("gone", "w")]
    with closing(Wire(server.address)) as wire:
        page = wire.admin.ListStreams(ListStreamsRequest(with_groups=True))
        ledgers = wire.admin.GetLedgers(LedgersRequest(shard=shard, groups=names)).ledgers
        too_many = refusal(wire.admin.GetLedgers, LedgersRequest(groups=names * 101))
    assert [each.stream for each in page.groups] == [each.name for each in page.streams] == [*"ab"]
    assert list(ledgers) == [1]
    assert "200" in too_many.message


@pytest.fixture(scope="module")
def maimed(tmp_path_factory):
    """Each shard on one node, and node c killed. That has stream z and a part of stream wide."""
    with LocalCluster(tmp_path_factory.mktemp("maimed"), options=["--replicas=1"]) as nodes:
        with Client(nodes.address) as client:
            for stream in "xyz":
                client.declare_group(stream, "w")
            client.declare_stream("wide", shards=3)
            client.declare_group("wide", "w")
            assert [each.shard_ids for each in client.streams()][1:] == [(0,), (1,), (2,)]
            client.publish_many("y", ["job"] * 2)
            nodes.kill("c")
            until(lambda: client.status().shards[2].leader is None)
        yield nodes


@pytest.fixture
def run(maimed):
    return lambda *words: tenure(*words, "--address", maimed.address, *NO_TIMEOUT)


GAP = "tenure: cannot read 2 groups (wide/w, z/w): shard 2 has no leader\n"


def test_group_list_shows_the_rest_and_names_what_it_cannot_read(run):
    text, as_json = run("group", "list"), run("group", "list", "--json")
    assert text.complaint(3) == as_json.complaint(3) == GAP
    assert [line.split()[0] for line in text.data.decode().splitlines()] == ["STREAM", "x", "y"]
    assert [each["ledger"]["ready"] for each in json.loads(as_json.data)] == [0, 2]
    assert run("group", "list", "y").status == 0


def test_top_shows_the_rest_and_says_that_it_is_partial(run):
    ran = run("top", "--limit", 1, "--json")
    view = json.loads(ran.data)
    assert ([each["stream"] for each in view["groups"]], view["partial"]) == (["y", "x"], True)
    assert ran.complaint(3) == GAP


def test_a_stream_out_of_reach_is_not_said_to_have_no_groups(run):
    shown = run("stream", "show", "z")
    assert b"dedupe window" in shown.data
    for ran in (shown, run("group", "list", "z"), run("stream", "delete", "z")):
        assert "cannot read 1 group (z/w)" in ran.complaint(3)


def test_stream_list_leaves_out_only_the_sizes_that_it_cannot_read(run):
    ran = run("stream", "list", "--json")
    sized = {each["name"]: each["size_bytes"] is not None for each in ran.json}
    assert sized == {"wide": False, "x": True, "y": True, "z": False}
    assert ran.complaint(0) == "tenure: some sizes are unknown: shard 2 has no leader\n"
    assert run("stream", "list").rows[-1].endswith("10m - -")


def test_a_schedule_is_declared_even_if_its_next_run_cannot_be_read(run):
    ran = run("schedule", "declare", "tick", "x", "--every", "1d", "--json")
    assert (ran.json["every"], ran.json["next_at"]) == (86400, None)
    assert "next and last runs are unknown" in ran.complaint(0)


def test_workers_lists_those_of_the_groups_that_it_can_read(maimed, run):
    with Client(maimed.address) as client, client.consume("x", "w"):
        until(lambda: client.consumers("x", "w"))
        ran = run("workers", "--json")
    assert ([each["stream"] for each in json.loads(ran.data)], ran.complaint(3)) == (["x"], GAP)


def test_group_show_gives_the_settings_of_a_group_whose_ledger_is_out_of_reach(run):
    text, as_json = run("group", "show", "wide", "w"), run("group", "show", "wide", "w", "--json")
    assert b"max attempts" in text.data and b"ready" not in text.data
    assert (json.loads(as_json.data)["name"], json.loads(as_json.data)["ledger"]) == ("w", None)
    for ran in (text, as_json, run("group", "delete", "wide", "w")):
        assert "cannot read 1 group (wide/w)" in ran.complaint(3)
    assert run("group", "show", "y", "w", "--json").json["ledger"]["ready"] == 2
    assert "no group 'other'" in run("group", "show", "z", "other").complaint(1)


def test_a_declare_that_waits_for_a_dead_shard_holds_up_no_reader(tmp_path):
    with LocalCluster(tmp_path, options=["--replicas=1"]) as nodes, Client(nodes.address) as client:
        client.declare_stream("wide", shards=3)
        client.declare_group("wide", "w")
        nodes.kill("c")
        until(lambda: client.status().catalog.leader in ("a", "b") and client.streams())
        with pytest.raises((OutcomeUnknown, Unavailable)):
            client.declare_group("wide", "late", timeout=0.5)
        until(lambda: len(client.groups("wide")) == 2)
        for command in (("group", "list"), ("stream", "show"), ("top", "--limit", 1)):
            ran = tenure(*command, "wide", "--address", nodes.address)
            assert "cannot read 2 groups (wide/late, wide/w)" in ran.complaint(3)


def test_a_named_stream_is_found_among_its_neighbours(server, client, monkeypatch):
    monkeypatch.setattr(admin, "_ITEMS_PER_PAGE", 4)
    streams = [
        "-",
        "a",
        "a-",
        "a--",
        "a.",
        "a0",
        "a:",
        "aA",
        "a_",
        "aa",
        "a".ljust(MAX_NAME_LENGTH, "z"),
        "b",
    ]
    declare(server.address, streams)
    for stream in streams:
        [group] = tenure("group", "list", "--json", "--", stream).json
        assert group["stream"] == stream
    for missing in ("a1", "c"):
        assert f"no stream '{missing}'" in tenure("stream", "show", missing).complaint(1)


def test_without_the_catalog_a_nodes_own_copy_lists_the_groups(tmp_path):
    with LocalCluster(tmp_path, nodes=2, options=["--replicas=1", "--shards=2"]) as nodes:
        with Client(nodes.address) as client:
            for stream in "xy":
                client.declare_group(stream, "w")
        with closing(Wire(nodes.addresses["a"])) as wire:
            wire.await_name("y", "w")
        nodes.kill("b")
        ran = tenure("group", "list", "--json", "--address", nodes.address, *NO_TIMEOUT)
        for command in (("group", "list"), ("stream", "show"), ("top", "--limit", 1)):
            named = tenure(*command, "x", "--address", nodes.address)
            assert "may be out of date" in named.complaint(3)
            assert ["x", "w"] in [line.split()[:2] for line in named.data.decode().splitlines()]
        unknown = tenure("stream", "show", "new", "--address", nodes.address)
        streams, group, no_group = (
            tenure(*command, "--json", "--address", nodes.address, *NO_TIMEOUT)
            for command in (
                ("stream", "list"),
                ("group", "show", "x", "w"),
                ("group", "show", "x", "new"),
            )
        )
    assert [each["name"] for each in json.loads(streams.data)] == ["x", "y"]
    assert json.loads(group.data)["ledger"]["ready"] == 0
    assert "may be out of date" in streams.complaint(3) == group.complaint(3)
    assert "a copy of it lacks group 'new'" in no_group.complaint(3)
    assert "the catalog has no leader" in unknown.complaint(3)
    assert [each["stream"] for each in json.loads(ran.data)] == ["x"]
    assert "(y/w): the catalog has no leader; shard 1 has no leader" in ran.complaint(3)


def test_a_node_that_is_cut_off_is_not_believed_about_the_others(tmp_path):
    with closing(LocalCluster(tmp_path)) as nodes, closing(Partitions(nodes.addresses)) as network:
        for name, port in zip("abc", free_ports(3), strict=True):
            network.relay(name, port)
            nodes.start(name, f"--listen=127.0.0.1:{port}")
        nodes.wait_until_ready()
        declare(nodes.address, "xyz")
        for other in "ab":
            network.cut("c", other)
            network.cut(other, "c")
        with Client(nodes.addresses["c"]) as alone, Client(nodes.addresses["a"]) as client:
            until(lambda: sum(node.up for node in alone.status().nodes) == 1)
            for stream in "xyz":
                client.ledger(stream, "w")
        for other in "ab":
            network.delay(other, 0.1)  # So that c is the first to answer.
        ran = tenure("group", "list", "--json", "--address", nodes.address, *NO_TIMEOUT)
    assert [each["stream"] for each in ran.json] == [*"xyz"]
