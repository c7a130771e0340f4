"""Three real nodes behind one load balancer, with their own addresses out of the client's reach."""

import itertools
import socket
import threading
from contextlib import ExitStack, closing

import pytest

import tenure
from tenure import Ledger
from tenure._io import channels
from tenure_cluster.local import LocalCluster, free_ports
from tenure_cluster.security import starter
from tests.balancer import Balancer
from tests.client.awaiting import one_client
from tests.cluster.wire import Wire
from tests.relay import Relay
from tests.waiting import until

STREAMS = (f"stream-{n}" for n in itertools.count())


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("cluster")) as nodes:
        with tenure.Client(nodes.address) as client:
            until(lambda: [shard.leader for shard in client.status().shards] == nodes.names)
        yield nodes


@pytest.fixture
def cluster(nodes):
    """Each node leads one shard, until a test makes one fail. Those tests come last."""
    for name in nodes.names:
        (nodes.resume if name in nodes.processes else nodes.start)(name)
    nodes.wait_until_ready()
    return nodes


@pytest.fixture
def stream():
    return next(STREAMS)


@pytest.fixture
def firewall(monkeypatch, dead_address):
    """Divert what this process dials to the nodes' addresses. The nodes still reach each other."""
    with ExitStack() as stack:

        def block(nodes, how="refuses"):
            if how == "drops":
                # Once its backlog is full, the kernel drops every SYN.
                hole = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
                stack.enter_context(socket.create_connection(hole.getsockname()))
                elsewhere = f"127.0.0.1:{hole.getsockname()[1]}"
            elif how == "hangs up":
                elsewhere = stack.enter_context(closing(Relay(dead_address))).address
            else:
                elsewhere = dead_address
            diverted, dialled = dict.fromkeys(nodes.addresses.values(), elsewhere), channels.dialled
            monkeypatch.setattr(channels, "dialled", lambda name: diverted.get(name, dialled(name)))

        yield block


@pytest.fixture
def balance():
    with ExitStack() as stack:
        yield lambda nodes: stack.enter_context(closing(Balancer(list(nodes.addresses.values()))))


def use_every_shard(client, stream):
    client.declare_stream(stream, shards=3)
    with client.subscribe(stream) as records:
        receipts = client.publish_many(stream, list("abc"))
        assert sorted(next(records).text for _ in receipts) == list("abc")
    assert sorted(receipt.shard for receipt in receipts) == [0, 1, 2]
    assert [client.read(stream, each.shard, each.offset).text for each in receipts] == list("abc")
    with client.consume(stream, "g") as messages:
        for _ in receipts:
            next(messages).fail()
    assert len(list(client.dead_letters(stream, "g"))) == 3
    assert client.discard_dead(stream, "g", all=True) == 3
    assert client.ledger(stream, "g") == Ledger(3, discarded=3)
    client.delete_stream(stream)


@pytest.mark.parametrize("how", ["refuses", "drops", "hangs up"])
def test_the_client_redials_until_it_meets_each_leader(
    cluster, firewall, balance, connect, stream, how
):
    firewall(cluster, how)
    balancer = balance(cluster)
    use_every_shard(connect(balancer.address, timeout=10), stream)
    assert balancer.open_connections <= 4


@one_client
def test_connections_that_the_balancer_closes_come_back_at_other_nodes(
    cluster, firewall, balance, connect, stream
):
    firewall(cluster)
    balancer = balance(cluster)
    client = connect(balancer.address, timeout=10)
    client.declare_group(stream, "g")
    for _ in range(6):
        balancer.cut()
        until(lambda: not balancer.open_connections)
        assert client.ledger(stream, "g") == Ledger()


@one_client
def test_a_connection_that_has_silently_moved_to_another_node_is_found_out(
    cluster, firewall, balance, connect, stream, monkeypatch
):
    async def reconnect_as_grpc_would(core):
        core.cluster.transport.redial(core.cluster.address_of(shard))

    monkeypatch.setattr(channels.Channels, "is_connected", lambda self, address: True)
    firewall(cluster)
    client = connect(balance(cluster).address, timeout=10)
    [shard] = client.declare_stream(stream).shard_ids
    client.declare_group(stream, "g")
    for _ in range(4):
        assert client.ledger(stream, "g") == Ledger()
        client._driver().run(reconnect_as_grpc_would)


@one_client
def test_with_tls_and_nodes_that_all_advertise_the_balancer(tmp_path, firewall, connect, stream):
    files, ports = tmp_path / "files", free_ports(3)
    list(starter.create(files, list("abc"), []))
    secrets = {"tls_ca": files / "common/ca.pem", "token": (files / "admin.token").read_text()}
    with closing(Balancer([f"127.0.0.1:{port}" for port in ports])) as balancer:
        options = ["--advertise", balancer.address]
        with LocalCluster(tmp_path, ports=ports, options=options, security=files) as nodes:
            firewall(nodes)
            use_every_shard(connect(balancer.address, timeout=10, **secrets), stream)


@one_client
def test_a_port_mapping_is_seldom_redialled_and_the_error_names_the_node_out_of_reach(
    cluster, firewall, connect, stream
):
    [shard] = connect(cluster.address).declare_stream(stream).shard_ids
    address = cluster.addresses[cluster.names[shard - 1]]
    with closing(Wire(address)) as wire:
        wire.await_name(stream)  # Or the error would be about the catalog's leader.
    firewall(cluster, "hangs up")
    with closing(Balancer([address])) as mapping:
        client = connect(mapping.address)
        with pytest.raises(tenure.Unavailable) as raised:
            client.publish(stream, "x", timeout=1.5)
    assert f"node {cluster.names[shard]} leads shard {shard}, and is out of reach" in str(
        raised.value
    )
    assert "TLS" not in str(raised.value)
    assert mapping.dials <= 12


@pytest.mark.parametrize(
    ("fault", "connect"), [("kill", "async"), ("pause", "blocking")], indirect=["connect"]
)
def test_a_failover_behind_the_balancer_loses_and_repeats_nothing(
    cluster, firewall, balance, connect, stream, meanwhile, fault
):
    firewall(cluster, "drops")
    client = connect(balance(cluster).address)
    # With one shard, the client need not have met the node that takes over.
    [shard] = client.declare_stream(stream).shard_ids
    stop = threading.Event()

    def produce():
        for count in itertools.count(1):
            client.publish(stream, str(count))
            if stop.is_set():
                return count
        return None

    with client.consume(stream, "g") as messages:
        producing = meanwhile(produce)

        def work(count):
            for message in itertools.islice(messages, count):
                message.complete()
                yield int(message.text)

        done = list(work(10))
        getattr(cluster, fault)(until(lambda: client.status().shards[shard].leader))
        done += work(100)
        stop.set()
        done += work(producing.result() - len(done))
    assert done == list(range(1, producing.result() + 1))
