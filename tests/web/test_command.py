"""`tenure web`: its mistakes, how it starts, and how it stops."""

import resource
import signal
import socket
import ssl
import subprocess
import sys

import httpx
import pytest
from cryptography.hazmat.primitives import serialization

from tenure._cli import app
from tenure._web import bounds
from tenure_cluster.local import LocalCluster
from tests.waiting import PATIENCE, until
from tests.web import wire
from tests.web.gateways import gateway_to
from tests.web.wire import Wire


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    files = tmp_path_factory.mktemp("certificates") / "files"
    command = [sys.executable, "-m", "tenure_cluster", "init-security", files]
    subprocess.run(command, capture_output=True, check=True)
    key = serialization.load_pem_private_key((files / "a/node.key").read_bytes(), None)
    encryption = serialization.BestAvailableEncryption(b"password")
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (files / "encrypted.key").write_bytes(key.private_bytes(*pem, encryption))
    return files


@pytest.fixture
def fail(files, dead_address, monkeypatch, capsys):
    """Run the command in this process, and return its status and the one line that it prints."""
    monkeypatch.chdir(files)
    monkeypatch.setenv("TENURE_ADDRESS", dead_address)

    def fail(arguments):
        # If the mistake went unnoticed, the taken port would still end the command.
        listen = [] if "--listen" in arguments else ["--listen", dead_address]
        status = app.run(["web", *listen, *arguments.split()])
        printed = capsys.readouterr()
        assert printed.out == ""
        (line,) = printed.err.splitlines()
        return status, line

    return fail


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("--listen 7480", 2, "--listen '7480' is not HOST:PORT"),
        ("--listen localhost:70000", 2, "is not HOST:PORT"),
        ("--listen http://localhost:80", 2, "is not HOST:PORT"),
        ("--listen 0.0.0.0:0", 2, "unencrypted"),
        ("--listen [::]:0", 2, "unencrypted"),
        ("--listen a..b:0 --insecure", 1, "does not resolve"),
        ("--listen [fe80::1%nosuchlink]:0 --insecure", 1, "does not resolve"),
        ("", 1, "Address already in use"),
        ("--tls-cert a/node.pem", 2, "together"),
        ("--tls-key a/node.key", 2, "together"),
        ("--tls-cert a/node.pem --tls-key gone.key", 1, "gone.key: No such file"),
        ("--tls-cert a --tls-key a/node.key", 1, "a: Is a directory"),
        ("--tls-cert a/node.pem --tls-key b/node.key", 2, "its unencrypted key"),
        ("--tls-cert a/node.pem --tls-key encrypted.key", 2, "its unencrypted key"),
        ("--address a:b", 2, "'a:b', which is not HOST:PORT"),
        ("--address ,", 2, "is empty"),
        ("--tls-ca gone.pem", 2, "cannot read the CA file"),
        ("--tls-ca a/node.key", 2, "holds no PEM certificate"),
        ("--timeout 0", 2, "--timeout must be above 0"),
        ("--max-body 0", 2, "--max-body must be above 0"),
        ("--allow-host queue.test:443", 2, "is not a host name"),
        ("--allow-host https://queue.test", 2, "is not a host name"),
        ("--allow-host *.test", 2, "is not a host name"),
    ],
)
def test_a_mistake_is_one_line(fail, arguments, status, words):
    actual, line = fail(arguments)
    assert words in line
    assert actual == status


@pytest.mark.parametrize("variable", ["TENURE_TLS", "TENURE_TLS_CA", "TENURE_ADDRESS"])
def test_a_bad_variable_is_found_at_the_start(fail, monkeypatch, variable):
    monkeypatch.setenv(variable, "per haps")
    status, line = fail("")
    assert (status, "per haps" in line) == (2, True)


def test_it_names_the_missing_extra(fail, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    status, line = fail("")
    assert (status, "tenure[web]" in line) == (1, True)


def test_it_starts_while_the_cluster_is_down_and_may_listen_anywhere_if_insecure(dead_address):
    with gateway_to(dead_address, "--insecure", "--timeout=0.2", listen="0.0.0.0:0") as gateway:
        with Wire(gateway, wire.HEALTH) as caller:
            assert caller.reply()[0] == 200
        with Wire(
            gateway, wire.post("/v1/streams/s/records", {"records": [{"text": ""}]})
        ) as caller:
            assert caller.problem() == (503, "NO_LEADER")


def test_with_tls_it_may_listen_anywhere_and_speaks_nothing_else(node, files, stream):
    options = "--tls-cert", files / "a/node.pem", "--tls-key", files / "a/node.key"
    trust = ssl.create_default_context(cafile=files / "common/ca.pem")
    with gateway_to(node.address, *options, listen="0.0.0.0:0") as gateway:
        assert gateway.url.startswith("https://")
        with Wire(gateway, wire.HEALTH) as plain:
            assert b"HTTP" not in plain.read_to_the_end()
        url = f"https://127.0.0.1:{gateway.port}/v1/streams/{stream}/records"
        with httpx.Client(verify=trust, trust_env=False) as https:
            assert https.post(url, json={"records": [{"text": "x" * 2**20}]}).is_success
            assert https.post(url, json="x" * 13 * 2**20).status_code == 413
            assert https.get(url, headers={"Long": "x" * 2**17}).status_code == 431
        assert gateway.log_file.read_text() == ""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads another process's limits")
def test_it_raises_its_limit_on_files_and_stops_with_its_parent(dead_address):
    command = [sys.executable, "-m", "tenure._cli", "web", "--address", dead_address]
    command += ["--listen=127.0.0.1:0", "--stop-with-parent"]
    shell = ["sh", "-c", 'ulimit -Sn 100 && ulimit -Hn 900 && exec "$@"', "sh"]
    with subprocess.Popen([*shell, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as web:
        try:
            assert web.stdout.readline()
            assert resource.prlimit(web.pid, resource.RLIMIT_NOFILE) == (900, 900)
            web.stdin.close()
            assert web.wait(PATIENCE) == 0
        finally:
            web.kill()


def test_it_keeps_a_connection_for_longer_than_a_balancer_does():
    assert bounds.IDLE_TIMEOUT_S > 60


def is_listening(gateway):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", gateway.port)) == 0


@pytest.fixture(scope="module")
def pausable(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("pausable"), nodes=1) as nodes:
        yield nodes


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_stopping_finishes_writes_and_ends_waits(pausable, stream, stop):
    publish = wire.post(f"/v1/streams/{stream}/records", {"records": [{"text": "kept"}]})
    poll = wire.post(f"/v1/streams/{stream}-idle/groups/g/poll", {"wait": 300})
    events = wire.get(f"/v1/streams/{stream}-idle/events")
    with (
        gateway_to(pausable.address, "--timeout=10m", bounds={"CLOSING_TIMEOUT_S": 0.2}) as gateway,
        Wire(gateway, poll) as poller,
        Wire(gateway, publish[:-1]) as stalled,
        Wire(gateway, publish) as writer,
        Wire(gateway) as silent,
    ):
        assert writer.reply()[0] == 200
        until(lambda: gateway.http.get(f"/v1/streams/{stream}-idle/groups/g").is_success)
        with Wire(gateway, events) as reader, reader.begin_reply() as feed:
            assert feed.status == 200
            pausable.pause("a")
            try:
                writer.socket.sendall(publish)
                assert gateway.http.get("/healthz").is_success  # So it has read the publish.
                gateway.process.send_signal(stop)
                until(lambda: not is_listening(gateway))
                assert not wire.answered([writer])
            finally:
                pausable.resume("a")
            assert writer.reply()[1]["receipts"][0]["offset"] == 1
            assert poller.reply() == (200, {"messages": []})
            assert stalled.problem() == (408, "INVALID_ARGUMENT")
            assert silent.read_to_the_end() == b""
            feed.read()  # It raises if the stream is cut off.
        assert gateway.process.wait(PATIENCE) == 0
        assert gateway.log_file.read_text() == ""


def test_a_request_that_outlasts_the_stop_is_answered_as_unknown(dead_address):
    publish = wire.post("/v1/streams/s/records?timeout=60", {"records": [{"text": ""}]})
    with (
        gateway_to(dead_address, "--timeout=0.1", bounds={"CLOSING_TIMEOUT_S": 0.2}) as gateway,
        Wire(gateway, publish) as caller,
    ):
        assert gateway.http.get("/healthz").is_success
        gateway.process.terminate()
        assert caller.problem() == (504, "OUTCOME_UNKNOWN")
        assert gateway.process.wait(PATIENCE) == 0


def test_a_second_ctrl_c_does_not_wait(dead_address):
    publish = wire.post("/v1/streams/s/records", {"records": [{"text": ""}]})
    with gateway_to(dead_address, "--timeout=10m") as gateway, Wire(gateway, publish):
        assert gateway.http.get("/healthz").is_success
        gateway.process.send_signal(signal.SIGINT)
        until(lambda: not is_listening(gateway))
        gateway.process.send_signal(signal.SIGINT)
        assert gateway.process.wait(PATIENCE) == 130
