"""The gRPC streams that carry a node's messages to its peers.

Each node dials each peer, and only the dialling side sends: `api.peer` receives. There are two
streams to a peer, each on its own connection. The main stream carries the messages of all Raft
groups and the reports. The bulk stream carries snapshots and large entries, so that no heartbeat
queues behind them.

A stream starts with an exchange of `Hello`s. When it breaks it is dialled again, with exponential
backoff, or at once if the peer dials this node. Delivery is ordered but lossy: a frame is dropped
if its stream is down or its queue is full, and Raft sends again what matters.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

import grpc
import structlog
from google.protobuf.message import Message

from tenure_cluster.node.peer_status import PeerTable
from tenure_cluster.node.placement_view import PlacementView
from tenure_cluster.peers.handshake import Handshake
from tenure_cluster.raft import is_bulk
from tenure_cluster.security.tls import Tls
from tenure_proto._statuses import refusal_of
from tenure_proto.limits import MAX_MESSAGE_BYTES
from tenure_proto.refusals import RefusedError
from tenure_proto.units import MIB
from tenure_proto.v1.peer_pb2 import PeerFrame
from tenure_proto.v1.refusal_pb2 import Refusal

R = TypeVar("R", bound=Message)

_Call: TypeAlias = "grpc.aio.StreamStreamCall[bytes, PeerFrame]"

_SERVICE = "/tenure.v1.Peer/"
_MAX_QUEUED_BYTES = 64 * MIB
_FRAME_BYTES = MIB
_CALL_TIMEOUT_S = 2.0
"""A call gets as long again for each MiB of its request."""
_SMALL_CALL_BYTES = MIB // 4
"""No heartbeat has to queue behind a larger request."""
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 1.0
_DIAL_ERRORS = (grpc.aio.AioRpcError, asyncio.InvalidStateError, RefusedError, TimeoutError)

CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # A shared subchannel would carry gRPC's own reconnect backoff over to the next dial.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 4000),
    ("grpc.http2.ping_timeout_ms", 4000),
    ("grpc.http2.max_pings_without_data", 0),
)

log = structlog.get_logger()


class Transport:
    """`on_up` and `on_down` are called with a peer's name when its main stream opens or breaks."""

    def __init__(
        self,
        placement: PlacementView,
        peers: PeerTable,
        handshake: Handshake,
        tls: Tls | None,
        on_up: Callable[[str], None],
        on_down: Callable[[str], None],
    ) -> None:
        self._placement = placement
        self._peers = peers
        self._handshake = handshake
        self._tls = tls
        self._on_up = on_up
        self._on_down = on_down
        self._main: dict[str, _PeerStream] = {}
        self._bulk: dict[str, _PeerStream] = {}
        self._has_new_streams = asyncio.Event()
        self._logged_errors: dict[str, str] = {}
        """The last error logged for each peer, so that a retry does not log it again."""
        self._own_address = handshake.address
        self._follow_placement()
        placement.listeners.append(self._follow_placement)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while not _being_cancelled():
                self._has_new_streams.clear()
                for node, stream in (*self._main.items(), *self._bulk.items()):
                    stream.task = stream.task or tasks.create_task(
                        self._keep_dialling(node, stream)
                    )
                await self._has_new_streams.wait()

    def send(self, nodes: Iterable[str], frame: PeerFrame) -> None:
        bulk = frame.envelopes and is_bulk(frame.envelopes[0].message)
        streams, encoded = self._bulk if bulk else self._main, frame.SerializeToString()
        for node in nodes:
            if (stream := streams.get(node)) is not None:
                stream.send(encoded)

    def accept(self, greeting: PeerFrame) -> None:
        """Check a peer that has dialled this node, and dial it back without waiting for backoff."""
        self._check_greeting(greeting, None)
        hello = greeting.hello
        if self._peers[hello.node].address not in ("", hello.address):
            log.info("peer has a new address", peer=hello.node, address=hello.address)
        self._peers.set_addresses(hello.node, hello.address, hello.advertised)
        for stream in (self._main[hello.node], self._bulk[hello.node]):
            stream.redial.set()
            stream.point_at(hello.address)

    async def call(self, node: str, method: str, request: Message, response: type[R]) -> R:
        """Make a unary call to a peer. Any failure is raised as a refusal."""
        encoded = request.SerializeToString()
        stream = (self._bulk if len(encoded) > _SMALL_CALL_BYTES else self._main).get(node)
        if stream is None or (channel := stream.channel) is None:
            raise RefusedError(Refusal.NO_LEADER, f"node {node} cannot be reached; try again")
        call: grpc.aio.UnaryUnaryMultiCallable[bytes, R]
        call = channel.unary_unary(_SERVICE + method, None, response.FromString)
        try:
            result: R = await call(encoded, timeout=_CALL_TIMEOUT_S * (1 + len(encoded) / MIB))
        except grpc.aio.AioRpcError as error:
            refusal = refusal_of(error)
            if refusal is None:
                refusal = RefusedError(Refusal.NO_LEADER, f"node {node} did not answer; try again")
            elif refusal.reason == Refusal.REASON_UNSPECIFIED:
                refusal.reason = Refusal.NO_LEADER  # A reason that only a newer version knows.
            raise refusal from None
        except asyncio.CancelledError:
            if _being_cancelled():
                raise
            raise RefusedError(Refusal.NO_LEADER, f"node {node} was lost; try again") from None
        return result

    def _follow_placement(self) -> None:
        others = self._placement.others
        if self._own_address != self._handshake.address:
            # The peers dial the address that was in its last hello, so it greets them anew.
            self._own_address = self._handshake.address
            for stream in (*self._main.values(), *self._bulk.values()):
                stream.hang_up()
        for streams in (self._main, self._bulk):
            for node in streams.keys() - {*others}:
                self._logged_errors.pop(node, None)
                if (task := streams.pop(node).task) is not None:
                    task.cancel()
            for node in others:
                streams.setdefault(node, _PeerStream()).point_at(self._peers[node].address)
        self._has_new_streams.set()

    def _check_greeting(self, greeting: PeerFrame, expected: str | None) -> None:
        node = expected or (greeting.hello.node if greeting.hello.node in self._main else "")
        try:
            self._handshake.check(greeting, expected)
        except RefusedError as error:
            if self._logged_errors.get(node) != error.message:
                log.error("refused a peer", why=error.message)
            self._logged_errors[node] = error.message
            raise
        self._logged_errors.pop(node, None)

    def _note_failed_dial(self, node: str, stream: "_PeerStream", error: Exception) -> None:
        if stream is not self._main.get(node):
            return
        self._peers[node].dial_failed = True
        if isinstance(error, grpc.aio.AioRpcError):
            # Without this, an untrusted certificate would look just like a node that is down.
            why = error.details() or error.code().name
            if self._logged_errors.get(node) != why:
                self._logged_errors[node] = why
                log.warning("cannot reach a peer", peer=node, why=why)

    def _dial(self, node: str, address: str) -> grpc.aio.Channel:
        if self._tls is None:
            return grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)
        # A peer is known by its name, whatever address it has today.
        options = (*CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", node))
        return grpc.aio.secure_channel(
            self._tls.peer_address(address), self._tls.as_peer(), options
        )

    async def _keep_dialling(self, node: str, stream: "_PeerStream") -> None:
        pause_s = _FIRST_PAUSE_S
        # Not `while True`: a cancellation is lost if the await that it targets has just finished.
        while not _being_cancelled():
            stream.redial.clear()
            if not stream.address:  # It will say where it is when it dials this node.
                await stream.redial.wait()
                continue
            async with self._dial(node, stream.address) as channel:
                try:
                    await self._talk(node, stream, channel)
                    pause_s = _FIRST_PAUSE_S
                except _DIAL_ERRORS as error:
                    self._note_failed_dial(node, stream, error)
                    pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
                except asyncio.CancelledError:
                    # gRPC raises this too, for a call that `hang_up` has cancelled.
                    if _being_cancelled():
                        raise
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stream.redial.wait(), pause_s)

    async def _talk(self, node: str, stream: "_PeerStream", channel: grpc.aio.Channel) -> None:
        """Raise if the stream cannot be opened; return when it breaks."""
        talk: grpc.aio.StreamStreamMultiCallable[bytes, PeerFrame]
        talk = channel.stream_stream(_SERVICE + "Talk", None, PeerFrame.FromString)
        call = stream.call = talk()
        async with asyncio.timeout(_CALL_TIMEOUT_S):
            await call.write(self._handshake.greeting().SerializeToString())
            answer = await call.read()
        if not isinstance(answer, PeerFrame):
            raise asyncio.InvalidStateError
        self._check_greeting(answer, node)
        self._peers.set_addresses(node, self._peers[node].address, answer.hello.advertised)
        stream.channel = channel
        self._report_state(node, stream)
        writer = asyncio.create_task(stream.write_to(call))
        try:
            await call.code()
        finally:
            writer.cancel()
            stream.close()
            if not _being_cancelled():
                self._report_state(node, stream)

    def _report_state(self, node: str, stream: "_PeerStream") -> None:
        if stream is not self._main.get(node):
            return
        if stream.channel is not None:
            log.info("peer connected", peer=node)
            self._peers[node].dial_failed = False
            self._on_up(node)
        else:
            log.warning("peer lost", peer=node)
            self._on_down(node)


class _PeerStream:
    """One outgoing stream, and the encoded frames that wait to be written to it."""

    def __init__(self) -> None:
        self.address = ""
        self.task: asyncio.Task[None] | None = None
        self.channel: grpc.aio.Channel | None = None
        """Set while the stream is open."""
        self.call: _Call | None = None
        self.redial = asyncio.Event()
        self._queue: deque[bytes] = deque()
        self._queued_bytes = 0
        self._has_frames = asyncio.Event()

    def point_at(self, address: str) -> None:
        if address != self.address:
            self.address = address
            self.hang_up()

    def hang_up(self) -> None:
        """End the call, and have it made again at once."""
        self.redial.set()
        if self.call is not None:
            self.call.cancel()

    def send(self, frame: bytes) -> None:
        if self.channel is not None and self._queued_bytes < _MAX_QUEUED_BYTES:
            self._queue.append(frame)
            self._queued_bytes += len(frame)
            self._has_frames.set()

    def close(self) -> None:
        self.channel = self.call = None
        self._queue.clear()
        self._queued_bytes = 0

    async def write_to(self, call: _Call) -> None:
        with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            while True:
                while self._queue:
                    await call.write(self._take())
                self._has_frames.clear()
                await self._has_frames.wait()

    def _take(self) -> bytes:
        """Join waiting frames into one. Protobuf reads concatenated messages as their merge."""
        frames = [self._queue.popleft()]
        size = len(frames[0])
        while self._queue and size + len(self._queue[0]) <= _FRAME_BYTES:
            frames.append(self._queue.popleft())
            size += len(frames[-1])
        self._queued_bytes -= size
        return b"".join(frames)


def _being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
