"""`tenure node` and `tenure cluster`, and what `tenure status` shows of their work."""

import json
import signal

import pytest

from tenure import Client
from tenure._cli import waiting
from tenure_cluster.local import LocalCluster, free_ports
from tests.commands import tenure
from tests.waiting import PATIENCE, until


@pytest.fixture
def one_node(tmp_path, monkeypatch):
    """The commands find all the nodes there have been. They do not wait 10 s for new leaders."""
    monkeypatch.setattr(waiting, "_LEADERS_S", 0)
    with LocalCluster(tmp_path, nodes=1, options=["--shards=2"]) as nodes:
        monkeypatch.setenv("TENURE_ADDRESS", nodes.address)
        yield nodes
    for name in nodes.names:
        assert "Traceback" not in nodes.log_file(name).read_text()


def run(line, **options):
    return tenure(*line.split(), **options)


def shows(row):
    """Wait for a status with a row that begins so, and return all its rows."""

    def rows():
        ran = run("status")
        return ran.status == 0 and any(each.startswith(row) for each in ran.rows) and ran.rows

    return until(rows)


def voters():
    return [set(shard["replicas"]) for shard in run("status --json").json["shards"]]


def test_one_node_grows_to_three_and_then_loses_its_first_two(one_node, monkeypatch):
    nodes = one_node
    assert run("publish jobs first").status == 0
    for name in "bc":
        added = run(f"node add {name} {nodes.reserve(name)} --zone {name}-zone --json").json
        assert (added["node"], added["zone"], added["done"]) == (name, f"{name}-zone", False)
        nodes.join(name)
    monkeypatch.setenv("TENURE_ADDRESS", nodes.address)
    assert run("cluster set --replicas 3 --shards 3 --wait").rows == [
        "Set the cluster to 3 replicas and 3 shards.",
        "Adding shards cannot be undone: a shard is never removed.",
        "Done.",
    ]
    assert voters() == [{*"abc"}] * 3
    assert "NODE STATE ZONE ADDRESS LEADS" in shows(f"b up b-zone {nodes.addresses['b']}")
    assert "3 replicas" in run("node remove a --yes").complaint()

    run(f"node add d {nodes.reserve('d')}")
    assert run("node remove a --yes --json").json["done"] is False
    rows = shows("a up, retiring")
    assert f"d not joined - {nodes.addresses['d']} 0 -" in rows
    assert {"MOVE OF FROM TO PROGRESS", "shard 0 a d waiting for d"} < set(rows)
    assert rows[-1].startswith("Waiting for node d to join")
    nodes.join("d")
    assert run("cluster wait --json").json["done"] is True
    nodes.stop("a")
    assert voters() == [{*"bcd"}] * 3

    nodes.kill("b")
    assert "from 3 replicas to 2; pass --yes" in run("cluster set --replicas 2").complaint(2)
    assert run("cluster set --replicas 2", typed="y\n").out == "Set the cluster to 2 replicas.\n"
    removed = run("node remove b --lost --wait", typed="y\n")
    assert "give up node 'b'" in removed.err
    assert removed.rows[-1] == "Node b is removed."
    assert voters() == [{*"cd"}] * 3
    assert [node["name"] for node in run("status --json").json["nodes"]] == ["c", "d"]
    assert run("tail jobs --no-follow --raw").out == "first\n"


def test_a_wait_ends_once_the_printed_command_has_started_the_node(one_node, spawn, tmp_path):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    add = spawn("node", "add", "b", address, "--wait")
    *_, command = (add.stdout.readline().decode() for _ in range(3))
    assert b"waiting for node b" in until(lambda: b"node b" in (it := add.stderr.readline()) and it)
    program, *options = command.replace("DIR", str(tmp_path / "b")).split()
    assert program == "tenure-server"
    spawn(*options, module="tenure_cluster", stderr=None)
    assert add.wait(PATIENCE) == 0
    assert add.stdout.read() == b"\nNode b has joined.\n"
    with Client() as client:
        assert {shard.leader for shard in client.status().shards} == {"a", "b"}


def test_a_wait_can_be_interrupted_and_notices_a_cancel(one_node, spawn):
    def waits(*words):
        process = spawn(*words)
        until(lambda: b"waiting for node b to join" in process.stderr.readline())
        return process

    run(f"node add b 127.0.0.1:{free_ports(1)[0]}")
    interrupted = waits("cluster", "wait")
    removal = waits("node", "remove", "a", "--yes", "--wait")
    interrupted.send_signal(signal.SIGINT)
    assert interrupted.wait(PATIENCE) == 130
    assert b"the moves go on" in interrupted.stderr.read()
    assert run("status --json").json["moves"]

    assert run("cluster cancel --wait --json").json["done"] is True
    assert removal.wait(PATIENCE) == 1
    assert b"keep node 'a' running" in removal.stderr.read()
    assert run("status --json").json["moves"] == []
    assert run("cluster balance").status == 0
    assert run("status --json").json["moves"]


def test_only_a_node_that_is_up_has_to_be_kept_running_while_it_is_removed(one_node):
    run(f"node add b 127.0.0.1:{free_ports(1)[0]}")
    shows("b not joined")
    assert "remove node 'b', which holds no replicas;" in run("node remove b").complaint(2)
    assert run("node remove b --yes --wait").rows == [
        "Removing node b. It holds no replicas, so there is no need to start it.",
        "Node b is removed.",
    ]
    assert run("node remove b --yes").out == "Node b has already been removed.\n"

    run(f"node add c {one_node.reserve('c')}")
    one_node.join("c")
    assert run("cluster wait").status == 0
    assert run("node remove c --yes --wait").rows == [
        "Removing node c. Keep it running until `tenure status` no longer lists it.",
        "Node c is removed, and may be switched off.",
    ]


def test_a_voter_that_is_down_is_removed_without_being_started(one_node):
    for name in "bc":
        run(f"node add {name} {one_node.reserve(name)}")
        one_node.join(name)
    assert run("cluster wait").status == 0
    [idle] = {*"abc"}.difference(*voters())  # It votes only in the catalog.
    one_node.stop(idle)
    shows(f"{idle} down")
    assert run(f"node remove {idle} --yes --wait").rows == [
        f"Removing node {idle}. It is down; `tenure status` will say if a move needs it started.",
        f"Node {idle} is removed.",
    ]


def test_the_help_says_that_adding_shards_cannot_be_undone():
    assert "undone" in run("cluster set --help").out


def test_set_changes_only_what_is_given(one_node):
    def of_b():
        node = json.loads(run("status --json").data)["nodes"][1]
        return node["zone"], node["addresses"][-1]

    first, second = (f"127.0.0.1:{port}" for port in free_ports(2))
    run(f"node add b {first} --zone east")
    assert run(f"node set b --new-address {second}").out == "Changed the address of node b.\n"
    assert of_b() == ("east", second)
    assert tenure("node", "set", "b", "--zone", "", "--json").json["zone"] is None
    assert of_b() == (None, second)


def test_mistakes_are_named_and_change_nothing(one_node):
    until(lambda: run("status --json").json["rules"] == 2)
    for line, status, words in (
        ("node add b a:b:c", 2, "not HOST:PORT"),
        ("node add b/c 127.0.0.1:1", 2, "b/c"),
        ("node add a 127.0.0.1:1", 1, "node a"),
        (f"node add b {one_node.address}", 1, "node a"),
        ("node remove b", 1, "no node 'b'"),
        ("node remove b --yes", 1, "no node 'b'"),
        ("node remove a", 2, "pass --yes"),
        ("node remove a --lost", 2, "although it is up"),
        ("node remove a --yes", 1, "replica"),
        ("node set a", 2, "--zone or --new-address"),
        ("node set b --zone z", 1, "no node 'b'"),
        ("cluster set", 2, "--replicas or --shards"),
        ("cluster set --shards 1", 1, "shards"),
        ("cluster set --replicas 2", 1, "replicas"),
    ):
        assert words in run(line).complaint(status), line
    assert "nothing was changed" in run("node remove a", typed="n\n").err
    assert run("status --json").json["placement_version"] == 0
