"""What the log says while a consumer, a subscriber or a worker cannot reach its cluster."""

import logging
import math

import pytest

import tenure
from tenure._core.net import outages
from tenure._core.net.outages import Outages
from tenure._types.failures import Failure, Fault
from tenure_cluster.local import free_ports
from tenure_cluster.security import starter
from tenure_proto.v1.refusal_pb2 import Refusal
from tests.client.awaiting import one_client
from tests.waiting import PATIENCE, eventually, until

BROKEN = Failure(Fault.BROKEN, "broken")


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(outages, "_CAUSE_HOLDS_S", 0.1)
    monkeypatch.setattr(outages, "_ROUTINE_WAIT_S", 0.1)


@pytest.fixture
def node(start_server, tmp_path):
    """One node, which `restart` starts again with TLS under some authority, or without."""

    class Node:
        running = None
        address = f"127.0.0.1:{free_ports(1)[0]}"

        def restart(self, authority=None, tokens=None):
            self.stop()
            settings = {"data_dir": tmp_path / "data", "listen": self.address}
            if authority:
                files = self.files(authority)
                settings |= {
                    "tls_cert": files / "local/node.pem",
                    "tls_key": files / "local/node.key",
                }
                settings |= {"tls_ca": files / "common/ca.pem"}
                settings |= {"tokens": self.files(tokens or authority) / "common/tokens.toml"}
            self.running = start_server(**settings)

        def stop(self):
            if self.running:
                self.running.__exit__()

        def files(self, authority):
            if not (tmp_path / authority).exists():
                list(starter.create(tmp_path / authority, ["local"], []))
            return tmp_path / authority

        def secrets(self, authority):
            files = self.files(authority)
            return {"tls_ca": files / "common/ca.pem", "token": (files / "admin.token").read_text()}

    return Node()


def read(client, how):
    return client.consume("s", "g") if how == "consume" else client.subscribe("s")


@pytest.mark.parametrize("how", ["consume", "subscribe"])
@one_client
def test_each_lasting_cause_is_logged_and_then_the_return(
    node, connect, meanwhile, logged, hurried, how
):
    node.restart("ours")
    client = connect(node.address, **node.secrets("ours"))
    with read(client, how) as records:
        client.publish("s", "before")
        next(records)
        reading = meanwhile(next, records)
        for change, cause in (
            (node.stop, "Connection refused"),
            (node.restart, "this client uses TLS, and the node does not"),
            (lambda: node.restart("theirs"), "certificate is not valid under this client's tls_ca"),
        ):
            change()
            until(lambda cause=cause: logged(cause))
            assert logged(cause)[0].levelno == logging.WARNING
        node.restart("ours")
        until(lambda: logged("reconnected to shard"))
        client.publish("s", "after")
        assert reading.result(PATIENCE).text == "after"


@pytest.mark.parametrize("how", ["consume", "subscribe"])
@one_client
def test_a_token_that_is_no_longer_known_is_raised(node, connect, meanwhile, how):
    node.restart("ours")
    with read(connect(node.address, **node.secrets("ours")), how) as records:
        reading = meanwhile(next, records)
        node.restart("ours", tokens="theirs")
        with pytest.raises(tenure.PermissionDenied, match="token"):
            reading.result(PATIENCE)


async def test_a_worker_says_why_when_tls_is_turned_on_under_it(node, logged, hurried):
    app = tenure.Worker(node.address)
    handled = []
    app.handler("s", "g")(lambda message: handled.append(message.text))
    node.restart()
    async with app.running():
        with tenure.Client(node.address) as client:
            client.publish("s", "x")
        await eventually(lambda: handled)
        node.restart("ours")
        await eventually(lambda: logged("if the node uses TLS, give tls_ca"))
        node.restart()
        await eventually(lambda: logged("reconnected to shard"))


@one_client
def test_a_wait_without_end_names_a_host_that_does_not_resolve(connect, meanwhile, logged, hurried):
    # The label is too long for DNS, so the look-up fails with no query sent.
    host = "x" * 64
    client = connect(host)
    with pytest.raises(tenure.Unavailable, match="resol"):
        client.status(timeout=0.5)
    assert not logged(host), "a call with a deadline has its error to give the cause"
    meanwhile(client.poll, "s", "g", wait=math.inf)
    assert "resol" in until(lambda: logged(f"waiting for the cluster ({host}"))[0].getMessage()


class Timeline:
    """Outages under a manual clock, with a caller who reports twice a second."""

    def __init__(self, logged):
        self.now = 0.0
        self.outages = Outages(lambda: self.now)
        self._logged = logged
        self.times = []

    def wait(self, seconds, *causes, shards=("shard 0",)):
        for step in range(2 * seconds):
            self.now += 0.5
            for shard in shards:
                self.outages.lasts(shard, causes[step % len(causes)], endless=True)
            self.times += [self.now] * (len(self._logged("waiting for")) - len(self.times))


@pytest.fixture
def timeline(logged):
    timeline = Timeline(logged)
    for shard in ("shard 0", "shard 1"):
        timeline.outages.ended(shard, "a:1")
        timeline.outages.failed(shard, "a:1", BROKEN, endless=True)
    return timeline


def test_a_cause_is_repeated_at_growing_intervals_and_once_for_all_shards(timeline):
    timeline.wait(220, "refused", shards=("shard 0", "shard 1"))
    assert timeline.times == [1.5, 11.5, 23, 46, 92, 152, 212]


def test_a_cause_that_returns_is_logged_again(timeline, logged):
    for cause in ("refused", "no TLS", "refused"):
        timeline.wait(2, cause)
    assert (len(logged("refused")), len(logged("no TLS"))) == (2, 1)


def test_causes_that_alternate_do_not_fill_the_log(timeline):
    timeline.wait(60, "closed", "reset")
    assert timeline.times == [10, 20, 40]


def test_a_redirect_and_a_short_election_are_not_logged(logged):
    timeline = Timeline(logged)
    timeline.outages.ended("shard 0", "a:1")
    timeline.outages.failed("shard 0", "a:1", Failure(Refusal.NOT_LEADER, "b does"), endless=True)
    timeline.wait(1, "no leader")
    timeline.outages.ended("shard 0", "b:1")
    assert not logged("")
