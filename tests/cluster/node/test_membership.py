"""Real nodes join and leave a cluster of processes. The simulation covers faults during moves."""

import contextlib
import shutil
from collections import Counter

import pytest

import tenure
from tenure_cluster.embedded import EmbeddedNode
from tenure_cluster.errors import StartError
from tenure_cluster.local import LocalCluster, free_ports
from tenure_cluster.security import starter
from tenure_cluster.server import joining
from tenure_cluster.server.probe import is_ready
from tenure_cluster.settings import Settings
from tests.cluster.load import under_load
from tests.commands import tenure as command
from tests.commands import tenure_server
from tests.secured import secured_cluster
from tests.waiting import PATIENCE, until


@contextlib.contextmanager
def running(directory, **options):
    with LocalCluster(directory, **options) as nodes:
        yield nodes
    for name in nodes.names:
        if nodes.log_file(name).exists():
            assert "Traceback" not in nodes.log_file(name).read_text()


def add(nodes, client, name, **options):
    version = client.add_node(name, nodes.reserve(name), **options)
    nodes.join(name)
    return version


def settled(client, version, names):
    """Wait for a status that has the change, these nodes up, and no moves."""

    def status():
        now = client.status()
        is_done = now.placement_version >= version and not now.moves
        return is_done and {n.name: n.up for n in now.nodes} == dict.fromkeys(names, True) and now

    return until(status, 2 * PATIENCE)


def voters(shard):
    return set(shard.replicas)


def shards_on_disk(nodes, name):
    return {int(path.name[6:]) for path in nodes.data_dir(name).glob("shard-*")}


def last_words(nodes, name):
    assert nodes.processes[name].wait(PATIENCE) != 0
    nodes.kill(name)
    return nodes.log_file(name).read_text().splitlines()[-1]


def test_under_load_one_node_grows_to_nine_and_shrinks_to_three_others(tmp_path):
    with (
        running(tmp_path, nodes=1) as nodes,
        under_load(nodes.address) as load,
    ):
        client, zones = load.client, dict(zip("abcdefghi", "xyz" * 3, strict=True))
        client.update_node("a", zone="x")
        for name in "bc":
            add(nodes, client, name, zone=zones[name])
        status = settled(client, client.update_cluster(replicas=3), "abc")
        assert [voters(each) for each in (status.catalog, *status.shards)] == [{*"abc"}] * 4
        load.goes_on()

        for name in "defghi":
            add(nodes, client, name, zone=zones[name])
        status = settled(client, client.update_cluster(shards=9), zones)
        assert Counter(n for shard in status.shards for n in voters(shard)) == dict.fromkeys(
            zones, 3
        )
        assert all({zones[n] for n in voters(shard)} == {*"xyz"} for shard in status.shards)
        assert sorted(shard.preferred_leader for shard in status.shards) == [*zones]
        assert len(voters(status.catalog)) == 5
        assert len(status.catalog.learners) == 4
        assert client.declare_stream("wide", shards=9).shard_ids == tuple(range(9))
        for name in zones:
            held = {shard.id for shard in status.shards if name in voters(shard)}
            until(lambda name=name, held=held: shards_on_disk(nodes, name) == held)
        load.goes_on()

        nodes.kill("a")
        client.remove_node("a", lost=True)
        for name in "bcdef":
            version = client.remove_node(name)
        status = settled(client, version, "ghi")
        for name in "bcdef":
            nodes.stop(name)
        assert [voters(each) for each in (status.catalog, *status.shards)] == [{*"ghi"}] * 10


def test_a_removed_node_sends_clients_on_and_says_why_it_will_not_start(tmp_path):
    with running(tmp_path, options=["--replicas=2"]) as nodes:
        with tenure.Client(nodes.address) as client:
            client.publish("jobs", "kept")
            settled(client, client.remove_node("a"), "bc")
        until(lambda: "this node was removed" in nodes.log_file("a").read_text())
        until(lambda: not is_ready(nodes.addresses["a"], None))
        with tenure.Client(nodes.addresses["a"]) as client:
            assert [record.text for record in client.replay("jobs")] == ["kept"]
        nodes.stop("a")
        nodes.start("a")
        assert "node a was removed from its cluster" in last_words(nodes, "a")


@pytest.mark.parametrize("name_is_reused", [False, True])
def test_a_lost_node_that_comes_back_disturbs_nobody(tmp_path, name_is_reused):
    def terms():
        status = client.status()
        return [shard.term for shard in (status.catalog, *status.shards)]

    with (
        running(tmp_path, options=["--shards=1"]) as nodes,
        tenure.Client(nodes.address) as client,
    ):
        client.publish("jobs", "before")
        nodes.kill("b")
        client.update_cluster(replicas=2)
        settled(client, client.remove_node("b", lost=True), "ac")
        if name_is_reused:
            client.add_node("b", f"127.0.0.1:{free_ports(1)[0]}")
        client.publish("jobs", "after")
        before = terms()
        nodes.start("b")
        until(lambda: "this node was removed" in nodes.log_file("b").read_text())
        assert terms() == before
        assert [node.name for node in client.status().nodes if node.up] == ["a", "c"]
        assert [record.text for record in client.replay("jobs")] == ["before", "after"]
        nodes.stop("b")
        nodes.start("b")
        assert "node b was removed from its cluster" in last_words(nodes, "b")


def test_a_changed_cluster_outlasts_a_restart_and_replaced_disks_with_its_first_options(tmp_path):
    with running(tmp_path, options=["--shards=2"]) as nodes, under_load(nodes.address, 2) as load:
        add(nodes, load.client, "d")
        version = load.client.update_cluster(shards=4)
        settled(load.client, version, "abcd")
        for name in "abcd":
            nodes.kill(name)
        for name in "abcd":
            nodes.start(name)
        nodes.wait_until_ready()
        assert "--peers differs" in nodes.log_file("a").read_text()
        for name in "ad":
            held = shards_on_disk(nodes, name)
            nodes.kill(name)
            shutil.rmtree(nodes.data_dir(name))
            nodes.start(name)
            nodes.wait_until_ready()
            assert shards_on_disk(nodes, name) == held
            load.goes_on()


def test_a_node_at_a_wrong_address_is_down_until_that_is_corrected(tmp_path):
    with running(tmp_path, nodes=1) as nodes, tenure.Client(nodes.address) as client:
        client.add_node("b", f"127.0.0.1:{free_ports(1)[0]}")
        nodes.reserve("b")
        nodes.join("b")
        until(lambda: "peer connected" in nodes.log_file("b").read_text())
        assert "tenure node set b --new-address" in nodes.log_file("b").read_text()
        assert {move.waiting_for for move in client.status().moves} == {("b",)}
        settled(client, client.update_node("b", address=nodes.addresses["b"]), "ab")

        with pytest.raises(tenure.Conflict, match="stop it first"):
            client.update_node("b", address="127.0.0.1:1")
        with pytest.raises(StartError, match=f"node b is running, at {nodes.addresses['b']}"):
            joining.ask_once("b", [nodes.addresses["a"]], None)


def test_stale_peers_do_not_undo_the_new_address_of_a_node_that_is_down(tmp_path):
    with (
        running(tmp_path, options=["--shards=1"]) as nodes,
        tenure.Client(nodes.address) as client,
    ):
        new_address = f"127.0.0.1:{free_ports(1)[0]}"
        nodes.stop("c")
        until(lambda: not any(node.up for node in client.status().nodes if node.name == "c"))
        client.update_node("c", address=new_address)
        for name in "ab":
            nodes.stop(name)
        for name in "ab":
            nodes.start(name)
        nodes.wait_until_ready()
        client.update_node("a", zone="east")  # The catalog's leader records a new placement.

        admitted = joining.ask_once("c", [nodes.addresses[name] for name in "ab"], None)
        assert admitted.placement.addresses["c"] == new_address
        shutil.rmtree(nodes.data_dir("c"))
        nodes.join("c", f"--listen={new_address}")
        settled(client, 0, "abc")


def test_a_first_node_that_is_emptied_and_started_alone_is_told_to_join(tmp_path):
    with running(tmp_path, nodes=1) as nodes, tenure.Client(nodes.address) as client:
        client.publish("jobs", "kept")
        for name in "bc":
            add(nodes, client, name)
        settled(client, client.update_cluster(replicas=3), "abc")
        nodes.kill("a")
        shutil.rmtree(nodes.data_dir("a"))
        nodes.start("a")
        assert "start it with --join" in last_words(nodes, "a")
        shutil.rmtree(nodes.data_dir("a"))
        nodes.join("a")
        nodes.wait_until_ready()
        assert [record.text for record in client.replay("jobs")] == ["kept"]


def test_a_shard_that_has_lost_its_only_copy_is_not_founded_anew(tmp_path):
    with running(tmp_path, options=["--replicas=1"]) as nodes:
        with tenure.Client(nodes.address) as client:
            client.declare_stream("jobs", shards=3)
        nodes.kill("c")
        shutil.rmtree(nodes.data_dir("c"))
        nodes.start("c")
        until(lambda: "needs accept-loss: c lost their files" in nodes.log_file("c").read_text())
        nodes.stop("c")
        assert tenure_server("accept-loss", "--data-dir", nodes.data_dir("c"), "--yes").status == 0
        nodes.start("c")
        nodes.wait_until_ready()


def test_a_move_waits_for_its_node_and_can_be_cancelled(server):
    with tenure.Client(server.address) as client:
        client.publish("jobs", "kept")
        client.add_node("b", f"127.0.0.1:{free_ports(1)[0]}")
        client.remove_node("local")
        moves = client.status().moves
        assert len(moves) == 4
        assert {(m.arriving, m.leaving, m.started, m.waiting_for) for m in moves} == {
            (("b",), ("local",), False, ("b",))
        }
        client.cancel_moves()
        assert client.status().moves == ()
        settled(client, client.remove_node("b"), ["local"])
        assert [record.text for record in client.replay("jobs")] == ["kept"]


def test_the_backup_of_a_grown_cluster_restores_onto_other_nodes(tmp_path, start_server):
    with running(tmp_path / "old", nodes=1) as nodes, tenure.Client(nodes.address) as client:
        add(nodes, client, "b")
        settled(client, client.update_cluster(replicas=2, shards=4), "ab")
        client.declare_stream("jobs", shards=4)
        client.publish_many("jobs", [tenure.Outgoing(str(n), key=str(n)) for n in range(40)])
        assert command("backup", tmp_path / "backup", "--address", nodes.address).status == 0
    assert tenure_server("restore", tmp_path / "backup", "--data-dir", tmp_path / "new").status == 0
    with tenure.Client(start_server(data_dir=tmp_path / "new").address) as client:
        assert sorted(int(record.text) for record in client.replay("jobs")) == [*range(40)]
        status = settled(client, client.update_cluster(shards=5), ["local"])
        assert [voters(shard) for shard in status.shards] == [{"local"}] * 5


def test_a_lone_node_keeps_the_shards_that_it_has_added(tmp_path):
    settings = Settings(data_dir=tmp_path, shards=1)
    with EmbeddedNode(settings) as node, tenure.Client(node.address) as client:
        settled(client, client.update_cluster(shards=2), ["local"])
        client.declare_stream("jobs", shards=2)
        client.publish_many("jobs", [tenure.Outgoing("x", key=str(n)) for n in range(20)])
    with EmbeddedNode(settings) as node, tenure.Client(node.address) as client:
        assert {record.shard for record in client.replay("jobs")} == {0, 1}


def test_with_tls_joining_takes_an_admin_token_and_a_certificate_for_the_name(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(joining, "JOIN_TIMEOUT_S", 0)

    def join_with_files_of(name):
        files = secured.files
        return tenure_server(
            *("run", "--node=d", f"--data-dir={tmp_path}/d", f"--join={nodes.addresses['a']}"),
            *(f"--listen={address}", f"--tls-ca={files}/common/ca.pem"),
            *(f"--tls-cert={files / name}/node.pem", f"--tls-key={files / name}/node.key"),
        )

    with secured_cluster(tmp_path) as secured, secured.client() as client:
        nodes, address = secured.nodes, secured.nodes.reserve("d")
        list(starter.create(secured.files, ["d"], []))
        plain = "run", "--node=d", f"--data-dir={tmp_path}/d", f"--listen={address}"
        assert "without TLS" in tenure_server(*plain, f"--join={nodes.addresses['a']}").err
        assert "tenure node add d" in join_with_files_of("d").err
        token = secured.grant("jobs-only", admin=["jobs"])
        with secured.client(token) as lesser, pytest.raises(tenure.PermissionDenied):
            lesser.add_node("d", address)
        client.publish("jobs", "kept")
        client.add_node("d", address)
        assert "must have the node's name, d" in join_with_files_of("a").err
        nodes.join("d")
        settled(client, client.remove_node("a"), "bcd")
        until(lambda: "this node was removed" in nodes.log_file("a").read_text())
        for method in ("Configure", "Relay", "Lookup", "Join"):
            code = secured.code(
                "b", f"/tenure.v1.Peer/{method}", peer_port=True, identity=secured.files / "a"
            )
            assert code.name == "PERMISSION_DENIED"
        assert [record.text for record in client.replay("jobs")] == ["kept"]


def test_a_lone_node_with_tls_grows_without_a_restart(tmp_path):
    files = tmp_path / "files"
    list(starter.create(files, ["a", "b"], []))
    access = {
        "tls_ca": files / "common/ca.pem",
        "token": (files / "admin.token").read_text().strip(),
    }
    with (
        running(tmp_path, nodes=1, security=files) as nodes,
        tenure.Client(nodes.address, **access) as client,
    ):
        add(nodes, client, "b")
        status = settled(client, client.update_cluster(replicas=2), "ab")
        assert voters(status.shards[0]) == {"a", "b"}


@pytest.mark.parametrize(
    ("settings", "words"), [({"memory": True}, "--memory"), ({"hold_rules": 1}, "--hold-rules 1")]
)
def test_a_node_that_cannot_take_peers_says_why(start_server, settings, words):
    with tenure.Client(start_server(**settings).address) as client:
        with pytest.raises(tenure.Unsupported, match=words):
            client.add_node("b", f"127.0.0.1:{free_ports(1)[0]}")
        assert client.status().placement_version == 0


def test_a_join_that_cannot_work_names_the_cause(start_server, tmp_path, monkeypatch):
    monkeypatch.setattr(joining, "JOIN_TIMEOUT_S", 0)
    server, nobody = start_server(), f"127.0.0.1:{free_ports(1)[0]}"
    with EmbeddedNode(Settings(node="b", data_dir=tmp_path / "used")):
        pass
    for options, words in (
        (["--node=b", f"--join={server.address}"], "first run: tenure node add b HOST:PORT"),
        (["--node=local", f"--join={server.address}"], "node local is running"),
        (["--node=b", f"--join={nobody}"], f"no node answers at {nobody}"),
        ([f"--join={server.address}"], "--join needs --node"),
        (["--node=b", "--join=nowhere"], "nowhere"),
        (["--node=b", f"--peers=a={server.address}"], "a node that is added later needs --join"),
    ):
        ran = tenure_server("run", f"--listen={nobody}", f"--data-dir={tmp_path}/new", *options)
        assert ran.status != 0
        assert words in ran.err
    used = ["--node=b", f"--join={server.address}", f"--data-dir={tmp_path}/used"]
    assert "a cluster of its own" in tenure_server("run", f"--listen={nobody}", *used).err
