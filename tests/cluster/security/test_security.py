"""TLS, tokens, and keeping strangers out."""

import asyncio
import contextlib
import json
import re
import socket
import ssl
import subprocess
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

import tenure
from tenure_cluster.errors import StartError
from tenure_cluster.local import LocalCluster
from tenure_cluster.security import keyring, starter
from tenure_cluster.settings import Settings
from tenure_proto._addresses import split_address
from tenure_proto.v1 import admin_pb2, broker_pb2, cluster_pb2, jobs_pb2, peer_pb2
from tenure_proto.v1.broker_pb2_grpc import BrokerStub
from tests import commands
from tests.cluster.wire import OPTIONS
from tests.secured import DENIALS
from tests.waiting import PATIENCE, until

FILES = (broker_pb2, admin_pb2, cluster_pb2, jobs_pb2, peer_pb2, reflection_pb2, health_pb2)
METHODS = [
    f"/{service.full_name}/{method.name}"
    for file in FILES
    for service in file.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]


def test_every_listed_service_is_among_those_walked(wire):
    listing = reflection_pb2.ServerReflectionRequest(list_services="")
    call = wire.channel.stream_stream(METHODS[[m.endswith("Info") for m in METHODS].index(True)])
    reply = next(call(iter([listing.SerializeToString()])))
    listed = reflection_pb2.ServerReflectionResponse.FromString(reply).list_services_response
    assert {each.name for each in listed.service} == {method.split("/")[1] for method in METHODS}


@pytest.mark.parametrize("token", [None, "tenure-but-not-ours"])
def test_no_rpc_is_open_but_health(secured, token):
    opened = [method for method in METHODS if secured.code("a", method, token) not in DENIALS]
    assert {method.split("/")[1] for method in opened} == {"grpc.health.v1.Health"}


def test_a_token_for_other_streams_opens_only_what_names_no_stream(secured):
    token = secured.grant("elsewhere", admin=["elsewhere"])
    opened = [m for m in METHODS if "tenure" in m and secured.code("a", m, token) not in DENIALS]
    assert {m.split("/")[2] for m in opened} == {
        *("Status", "ListStreams", "ListSchedules", "Link"),
        *("Settle", "Complete", "DeleteSchedule"),  # A lease or a schedule gives the stream.
    }


def test_only_a_member_can_call_peer(secured, tmp_path):
    list(starter.create(secured.files, ["outsider"], []))
    list(starter.create(tmp_path, ["b"], []))
    for method in (method for method in METHODS if ".Peer/" in method):
        assert secured.code("a", method, secured.admin_token) in DENIALS
        assert secured.code("a", method, identity=secured.files / "b") in DENIALS
        outsider = secured.files / "outsider"
        assert secured.code("a", method, peer_port=True, identity=outsider) in DENIALS
        for forged in (None, tmp_path / "b"):
            code = secured.code("a", method, peer_port=True, identity=forged)
            assert code == grpc.StatusCode.UNAVAILABLE


def test_the_gateways_certificate_opens_no_connection_as_a_peer(secured, tmp_path):
    for suffix in ("pem", "key"):
        (tmp_path / f"node.{suffix}").symlink_to(secured.files / f"@web/web.{suffix}")
    code = secured.code("a", "/tenure.v1.Peer/Talk", peer_port=True, identity=tmp_path)
    assert code == grpc.StatusCode.UNAVAILABLE


def test_a_member_cannot_speak_for_another(secured):
    hello = peer_pb2.PeerFrame(hello=peer_pb2.Hello(node="c")).SerializeToString()
    talk, b = "/tenure.v1.Peer/Talk", secured.files / "b"
    assert secured.code("a", talk, peer_port=True, identity=b, request=hello) in DENIALS


def test_a_token_grants_its_rights_on_its_patterns_and_no_more(secured):
    shop = secured.client(secured.grant("shop", publish=["orders.*"]))
    packer = secured.client(secured.grant("packer", consume=["orders.eu"]))
    with secured.client() as admin, shop, packer:
        admin.publish("payroll", b"private")
        receipt = shop.publish("orders.eu", b"a")
        [message] = packer.poll("orders.eu", "packers")
        message.fail("torn")
        assert packer.read("orders.eu", receipt.shard, 0).payload == b"a"
        assert [stream.name for stream in packer.streams()] == ["orders.eu"]
        for forbidden in (
            lambda: shop.publish("payroll", b"a"),
            lambda: shop.poll("orders.eu", "packers"),
            lambda: list(shop.replay("orders.eu")),
            lambda: shop.delete_stream("orders.eu"),
            lambda: packer.publish("orders.eu", b"a"),
            lambda: packer.poll("orders.us", "packers"),
            lambda: packer.redrive_dead("orders.eu", "packers", all=True),
            lambda: packer.update_group("orders.eu", "packers", max_attempts=1),
        ):
            with pytest.raises(tenure.PermissionDenied):
                forbidden()
        assert admin.ledger("orders.eu", "packers") == tenure.Ledger(published=1, dead=1)


def test_a_lease_settles_only_for_a_token_that_may_consume(secured):
    token = secured.grant("bystander", publish=["held"])
    with secured.client() as admin:
        shard = admin.publish("held", b"a").shard
        leader = admin.status().shards[shard].leader
    trust = grpc.ssl_channel_credentials((secured.files / "common/ca.pem").read_bytes())
    with grpc.secure_channel(secured.nodes.addresses[leader], trust, OPTIONS) as channel:
        [message] = (
            BrokerStub(channel)
            .Poll(
                broker_pb2.PollRequest(stream="held", group="workers"),
                metadata=[("authorization", f"Bearer {secured.admin_token}")],
            )
            .messages
        )
    settlement = broker_pb2.Settlement(token=message.token, verb="COMPLETE")
    request = broker_pb2.SettleRequest(settlements=[settlement]).SerializeToString()
    assert secured.code(leader, "/tenure.v1.Broker/Settle", token, request=request) in DENIALS


def test_removing_a_token_ends_its_open_links(secured):
    tokens = secured.files / "common/tokens.toml"
    before = tokens.read_text()
    with secured.client(secured.grant("leaver", publish=["leaving"])) as leaver:
        leaver.publish("leaving", b"a")
        tokens.write_text(before)

        def is_denied():
            try:
                leaver.publish("leaving", b"b")
            except (tenure.PermissionDenied, tenure.OutcomeUnknown):
                return True

        until(is_denied)
        with pytest.raises(tenure.PermissionDenied):
            leaver.publish("leaving", b"c")


def test_certificates_are_reloaded_and_a_broken_one_is_passed_over(secured):
    def served(port_offset=0):
        host, port = split_address(secured.nodes.addresses["a"])
        context = ssl.create_default_context(cafile=secured.files / "common/ca.pem")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(["h2"])
        with (
            socket.create_connection((host, port + port_offset)) as plain,
            context.wrap_socket(plain, server_hostname=host) as connection,
        ):
            return connection.getpeercert()["serialNumber"]

    first = served()
    (secured.files / "a" / "node.pem").write_text("half a certificate")
    until(lambda: "not usable" in secured.nodes.log_file("a").read_text())
    assert served() == first
    list(starter.create(secured.files, ["a"], []))
    until(lambda: served() != first)
    assert served(port_offset=1000) == served()


async def test_a_client_takes_its_credentials_from_the_environment(secured, monkeypatch):
    monkeypatch.setenv("TENURE_TLS_CA", str(secured.files / "common/ca.pem"))
    async with tenure.AsyncClient(secured.nodes.address) as client:
        with pytest.raises(tenure.PermissionDenied, match="needs a bearer token"):
            await client.publish("jobs", b"a")
    monkeypatch.setenv("TENURE_TOKEN", secured.admin_token)
    async with tenure.AsyncClient(secured.nodes.address) as client:
        assert (await client.publish("jobs", b"a")).offset == 0


async def test_a_worker_needs_no_more_than_consume(secured):
    ca, token = secured.files / "common/ca.pem", secured.grant("mailer", consume=["mail"])
    app = tenure.Worker(secured.nodes.address, tls_ca=ca, token=token)
    handled = asyncio.Queue()

    @app.handler("mail", group="senders", max_attempts=2)
    async def send(message):
        await message.complete()
        handled.put_nowait(message.text)

    with secured.client() as admin:
        async with app.running():
            admin.publish("mail", "hello")
            assert await asyncio.wait_for(handled.get(), PATIENCE) == "hello"
        assert admin.ledger("mail", "senders") == tenure.Ledger(published=1, completed=1)


def test_the_worker_command_stops_with_one_line_when_access_is_refused(secured, tmp_path):
    (tmp_path / "token").write_text(secured.grant("idler", publish=["idle"]))
    (tmp_path / "idle.py").write_text(
        "import tenure\napp = tenure.Worker()\napp.handler('idle', group='idlers')(print)"
    )
    command = ["tenure", "worker", "idle:app", *secured.options(), "--token-file=token"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    assert "token 'idler' lacks consume on stream 'idle'" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_the_tenure_command_takes_a_token_that_add_token_made(secured, tmp_path):
    def run(*arguments, token=tmp_path / "token"):
        return commands.tenure(*arguments, *secured.options(), "--token-file", token)

    tokens = secured.files / "common/tokens.toml"
    made = commands.tenure_server("add-token", "clerk", "--tokens", tokens, "--publish", "memo*")
    (tmp_path / "token").write_text(made.out)
    secured.wait_for(made.out.strip())
    admin = secured.files / "admin.token"
    assert run("publish", "memos", "hello").status == 0
    assert run("consume", "memos", "readers", "--limit=1", token=admin).out == "hello\n"
    assert run("backup", tmp_path / "backup", token=admin).status == 0
    for forbidden in (("publish", "payroll", "a"), ("backup", tmp_path / "stolen")):
        ran = run(*forbidden)
        assert "token 'clerk' lacks" in ran.complaint(ran.status)
    assert not (tmp_path / "stolen").exists()


def test_a_client_that_trusts_another_authority_is_told_so(secured, tmp_path):
    list(starter.create(tmp_path, [], []))
    ca = tmp_path / "common/ca.pem"
    client = tenure.Client(secured.nodes.address, tls_ca=ca, token=secured.admin_token)
    with client, pytest.raises(tenure.Unavailable, match=r"(?i)certificate"):
        client.status(timeout=2)


def test_failed_handshakes_leave_the_log_all_json(secured):
    ran = commands.tenure_server("health", "--address", secured.nodes.addresses["a"])
    assert "give --tls-ca" in ran.complaint()
    lines = secured.nodes.log_file("a").read_text().split("\n")[:-1]
    assert all("event" in json.loads(line) for line in lines)


def test_a_node_says_that_it_does_not_trust_a_peer(secured, tmp_path):
    list(starter.create(tmp_path / "files", ["a"], []))
    with contextlib.closing(LocalCluster(tmp_path, security=tmp_path / "files")) as other:
        other.addresses |= {name: secured.nodes.addresses[name] for name in "bc"}
        other.start("a")
        log = other.log_file("a")
        until(lambda: re.search("cannot reach a peer", log.read_text()))
        assert re.search('(?i)"peer": "[bc]", "why": "[^"]*certificate', log.read_text())


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ((), "pass --insecure"),
        (("tls_cert", "tls_key"), "pass --insecure"),
        (("tokens",), "in the clear"),
        (("tls_cert", "tokens"), "go together"),
    ],
)
def test_beyond_loopback_half_of_security_is_not_enough(given, words):
    with pytest.raises(StartError, match=words):
        Settings(listen="0.0.0.0:7400", **dict.fromkeys(given, Path("file"))).check()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_token_is_added_to_a_file_that_windows_saved(tmp_path, encoding):
    path = tmp_path / "tokens.toml"
    path.write_bytes("\ufeffformat = 1\r\n# no last newline".encode(encoding))
    token = keyring.add_token(path, "shop", {"publish": ["orders"]})
    assert keyring.Keyring(path).identify(f"Bearer {token}").name == "shop"


def test_the_file_holds_hashes_and_secrets_are_for_their_owner_alone(secured):
    assert secured.admin_token not in (secured.files / "common/tokens.toml").read_text()
    for name in (".", "admin.token", "ca.key"):
        assert (secured.files / name).stat().st_mode & 0o077 == 0
    assert (secured.files / "b/node.key").stat().st_mode & 0o007 == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("format = 2", "format = 1"),
        ('format = 1\n[a]\nsha256 = "tenure_secret"', "64 hexadecimal"),
        (f'format = 1\n[a]\nsha256 = "{"0" * 64}"\npublsh = "x"', "publish, consume, admin"),
        (f'format = 1\n[a]\nsha256 = "{"0" * 64}"\npublish = ["a b"]', "stream names"),
        ("format = 1" + "".join(f'\n[{n}]\nsha256 = "{"0" * 64}"' for n in "ab"), "one hash"),
    ],
)
def test_a_wrong_tokens_file_is_refused_without_quoting_it(tmp_path, text, words):
    (tmp_path / "tokens.toml").write_text(text)
    with pytest.raises(StartError, match=words) as caught:
        keyring.Keyring(tmp_path / "tokens.toml")
    assert "tenure_secret" not in str(caught.value)


async def test_a_task_needs_only_the_right_to_publish_or_to_consume(secured):
    def deploy(name, **rights):
        token, ca = secured.grant(name, **rights), secured.files / "common/ca.pem"
        app = tenure.Worker(secured.nodes.address, token=token, tls_ca=ca)
        return app, app.task(stream="doubles", max_attempts=3)(lambda number: 2 * number)

    _, producers = deploy("task-producer", publish=["doubles"])
    app, workers = deploy("task-worker", consume=["doubles"])
    job = producers.enqueue(21)
    async with app.running():
        assert await workers.job(job.receipt).aresult(wait=PATIENCE) == 42
    with pytest.raises(tenure.PermissionDenied):
        job.result()
