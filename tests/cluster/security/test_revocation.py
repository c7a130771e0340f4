"""Calls that wait or stream while their token is revoked, or its rights change."""

import contextlib
import itertools
import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import tenure
from tenure_cluster.embedded import EmbeddedNode
from tenure_cluster.security import keyring, starter
from tenure_cluster.settings import Settings
from tenure_proto.v1 import broker_pb2 as pb
from tenure_proto.v1.broker_pb2_grpc import BrokerStub
from tenure_proto.v1.link_pb2 import ClientFrame, Open
from tests.cluster.wire import OPTIONS, call_jobs, refusal
from tests.waiting import PATIENCE, until

WAIT_MS = 600_000
_numbers = itertools.count()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    files = tmp_path_factory.mktemp("revocation") / "files"
    list(starter.create(files, ["local"], []))
    return files


@pytest.fixture(scope="module")
def node(files):
    settings = Settings(
        data_dir=files.parent / "data",
        shards=1,
        tls_cert=files / "local/node.pem",
        tls_key=files / "local/node.key",
        tokens=files / "common/tokens.toml",
    )
    with EmbeddedNode(settings) as node:
        yield node


class Reader:
    """A token that may consume one stream, and ways to use it and to take it away."""

    def __init__(self, node, files, opened):
        self.stream = f"stream{next(_numbers)}"
        self._node, self._path = node, files / "common/tokens.toml"
        self._without = self._path.read_text()
        token = keyring.add_token(self._path, self.stream, {"consume": [self.stream]})
        self._with = self._path.read_text()
        ca, admin_token = files / "common/ca.pem", (files / "admin.token").read_text().strip()
        self.admin = opened(tenure.Client(node.address, tls_ca=ca, token=admin_token))
        self.client = opened(tenure.Client(node.address, tls_ca=ca, token=token))
        trust = grpc.ssl_channel_credentials(ca.read_bytes())
        self._channel = opened(grpc.secure_channel(node.address, trust, OPTIONS))
        self.broker = BrokerStub(self._channel)
        self.options = {"metadata": [("authorization", f"Bearer {token}")], "timeout": PATIENCE}
        self._threads = opened(ThreadPoolExecutor())
        self.admin.declare_group(self.stream, "workers")
        until(lambda: self.may_read(self.stream))

    def may_read(self, stream):
        with contextlib.suppress(tenure.PermissionDenied):
            self.client.declare_group(stream, "workers")
            return True

    def change(self, pattern):
        """Let the token consume other streams instead, or revoke it with None."""
        changed = self._with.replace(f'["{self.stream}"]', f'["{pattern}"]')
        draft = self._path.with_suffix(".new")
        draft.write_text(self._without if pattern is None else changed)
        draft.replace(self._path)
        until(lambda: self.may_read("other") if pattern else not self.may_read(self.stream))

    def wait_in(self, how):
        """Start a call, and return the future of its first payload once the node has it waiting."""
        future = self._threads.submit(getattr(self, f"_{how}"))
        leader = self._node.server.node.router.shard_leader(0)
        waiting = leader.watchers._by_stream, leader.dispatcher._groups_of_stream
        until(lambda: any(self.stream in each for each in waiting))
        return future

    def wait_for_result(self):
        """Publish a job, and return the future of its result once the node has that waiting."""
        offset = self.admin.publish(self.stream, b"job").offset
        fields = {"stream": self.stream, "group": "workers", "offset": offset, "wait_ms": WAIT_MS}
        future = self._threads.submit(call_jobs, self._channel, "GetResult", fields, **self.options)
        until(lambda: self._node.server.node.router.shard_leader(0).job_watchers._by_group)
        return future

    def _fetch(self):
        request = pb.FetchRequest(stream=self.stream, max_bytes=1, wait_ms=WAIT_MS)
        return self.broker.Fetch(request, **self.options).chunks[0].batch[-6:]

    def _poll(self):
        request = pb.PollRequest(stream=self.stream, group="workers", wait_ms=WAIT_MS)
        return self.broker.Poll(request, **self.options).messages[0].record.payload

    def _subscribe(self):
        call = self.broker.Subscribe(pb.SubscribeRequest(stream=self.stream), **self.options)
        return next(call).payload

    def _client_subscribe(self):
        with self.client.subscribe(self.stream) as records:
            return next(records).payload

    def _client_poll(self):
        return self.client.poll(self.stream, "workers", wait=PATIENCE)[0].payload

    def _client_consume(self):
        with self.client.consume(self.stream, "workers") as messages:
            return next(messages).payload


RAW = ["fetch", "poll", "subscribe"]
WAYS = [*RAW, "client_subscribe", "client_poll", "client_consume"]


@pytest.fixture
def reader(node, files):
    with contextlib.ExitStack() as opened:
        yield Reader(node, files, opened.enter_context)


@pytest.mark.parametrize("pattern", [None, "other"], ids=["revoked", "narrowed"])
@pytest.mark.parametrize("how", WAYS)
def test_a_waiting_call_that_loses_its_right_is_denied_and_gets_nothing(reader, how, pattern):
    waiting = reader.wait_in(how)

    reader.change(pattern)
    reader.admin.publish(reader.stream, b"secret")

    if how in RAW:
        assert refusal(waiting.result).reason == "PERMISSION_DENIED"
    else:
        with pytest.raises(tenure.PermissionDenied):
            waiting.result()
    assert reader.admin.ledger(reader.stream, "workers") == tenure.Ledger(published=1, ready=1)


@pytest.mark.parametrize("how", RAW)
def test_a_waiting_call_is_denied_without_waiting_for_a_record(reader, how):
    waiting = reader.wait_in(how)
    reader.change(None)
    assert "has been revoked" in refusal(waiting.result).message


@pytest.mark.parametrize("how", WAYS)
def test_a_waiting_call_that_keeps_its_right_goes_on(reader, how):
    waiting = reader.wait_in(how)
    reader.change("*")
    reader.admin.publish(reader.stream, b"secret")
    assert waiting.result() == b"secret"


@pytest.mark.parametrize("pattern", [None, "other"], ids=["revoked", "narrowed"])
def test_a_wait_for_a_result_is_denied_without_waiting_for_the_job(reader, pattern):
    waiting = reader.wait_for_result()
    reader.change(pattern)
    assert refusal(waiting.result).reason == "PERMISSION_DENIED"


def test_a_wait_for_a_result_that_keeps_its_right_goes_on(reader):
    waiting = reader.wait_for_result()
    reader.change("*")
    reader.admin.poll(reader.stream, "workers")[0].complete(result=b"secret")
    assert waiting.result().result == b"secret"


def test_a_link_whose_first_frame_comes_after_the_revocation_is_not_opened(reader):
    frames = queue.SimpleQueue()
    call = reader.broker.Link(iter(frames.get, None), **reader.options)
    reader.broker.Fetch(pb.FetchRequest(stream=reader.stream), **reader.options)  # It comes second.
    reader.change(None)
    frames.put(ClientFrame(open=Open(shard=0)))
    frames.put(None)
    assert refusal(next, call).reason == "PERMISSION_DENIED"


def test_a_subscriber_with_a_backlog_gets_no_more_than_was_already_sent(node, files, reader):
    reader.admin.publish_many(reader.stream, [bytes(1000)] * 1000)
    trust = grpc.ssl_channel_credentials((files / "common/ca.pem").read_bytes())
    with grpc.secure_channel(node.address, trust, [*OPTIONS, ("grpc.http2.bdp_probe", 0)]) as slow:
        request = pb.SubscribeRequest(stream=reader.stream, start={"offset": 0})
        call, taken = BrokerStub(slow).Subscribe(request, **reader.options), []
        next(call)
        reader.change(None)
        assert refusal(taken.extend, call).reason == "PERMISSION_DENIED"
    assert len(taken) < 200  # What fits in the window of flow control.
