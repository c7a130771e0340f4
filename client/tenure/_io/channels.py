"""gRPC, as both drivers use it: channels, methods, call metadata and statuses."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message as Proto

from tenure._core.transport import Rpc, dialled
from tenure._io.credentials import Credentials
from tenure._types.failures import Failure, Fault, Reason
from tenure_proto import limits
from tenure_proto._statuses import refusal_of
from tenure_proto.units import KIB
from tenure_proto.v1.link_pb2 import ClientFrame, ServerFrame
from tenure_proto.v1.refusal_pb2 import Refusal

Channel = TypeVar("Channel", grpc.Channel, grpc.aio.Channel)

LINK_ENDED = Failure(Fault.BROKEN, "the node ended the link")
DROPPED = Failure(Fault.INTERRUPTED, "this process dropped the connection")

_OPTIONS = (
    ("grpc.max_send_message_length", limits.MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", limits.MAX_MESSAGE_BYTES),
    # A refusal travels as metadata, and may quote settings that have a value for every shard.
    ("grpc.max_metadata_size", 64 * KIB),
    ("grpc.enable_http_proxy", 0),
    # The core does the retrying. gRPC's own would keep a copy of every request.
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    # In the shared pool a new channel would inherit a dead connection, or its backoff.
    ("grpc.use_local_subchannel_pool", 1),
)
_BARE_STATUSES: dict[grpc.StatusCode, Reason] = {
    grpc.StatusCode.UNAUTHENTICATED: Refusal.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED: Refusal.PERMISSION_DENIED,
    grpc.StatusCode.UNIMPLEMENTED: Fault.UNIMPLEMENTED,
}
"""Those that mean something without a node's refusal in them, as from a proxy."""
_TLS_SYMPTOMS = {
    "WRONG_VERSION_NUMBER": "this client uses TLS, and the node does not",
    "CERTIFICATE_VERIFY_FAILED": "the node's certificate is not valid under this client's tls_ca",
    "Hostname Verification": "the node's TLS certificate does not name this host",
}
_HUNG_UP = (
    "if the node uses TLS, give tls_ca or set TENURE_TLS_CA; "
    "if a proxy is in between, it may reach no node"
)


class Channels(Generic[Channel]):
    """A channel for each connection's name. One that is replaced is closed after its last call."""

    def __init__(
        self, flavour: ModuleType, credentials: Credentials, close: Callable[[Channel], object]
    ) -> None:
        """`flavour` is `grpc` or `grpc.aio`."""
        self._dial: Callable[..., Channel] = flavour.insecure_channel
        if credentials.tls:
            trust = grpc.ssl_channel_credentials(credentials.authorities)
            self._dial = partial(flavour.secure_channel, credentials=trust)
        self._close: Callable[[Channel], object] = close
        self._current: dict[str, Channel] = {}
        self._calls: Counter[Channel] = Counter()
        token = credentials.token
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()

    def borrow(self, address: str) -> Channel:
        if address not in self._current:
            self._current[address] = self._dial(f"dns:///{dialled(address)}", options=_OPTIONS)
        channel = self._current[address]
        self._calls[channel] += 1
        return channel

    def give_back(self, channel: Channel) -> None:
        if channel in self._calls:
            self._calls[channel] -= 1
            self._close_if_unused(channel)

    def is_connected(self, address: str) -> bool:
        channel, ready = self._current.get(address), grpc.ChannelConnectivity.READY
        if isinstance(channel, grpc.Channel):
            # Its only public way is `subscribe`, which polls on a thread and reports late.
            inner = channel._channel  # type: ignore[attr-defined]
            return bool(inner.check_connectivity_state(False) == ready.value[0])
        return channel is not None and channel.get_state() == ready

    def redial(self, address: str) -> None:
        if (channel := self._current.pop(address, None)) is not None:
            self._close_if_unused(channel)

    def close(self) -> None:
        channels = list(self._calls)
        self._current.clear()
        self._calls.clear()
        for channel in channels:
            self._close(channel)

    def call(self, channel: Channel, rpc: Rpc[Any], request: Proto) -> Any:
        method: Any = channel.unary_unary(
            f"/tenure.v1.{rpc.service}/{rpc.method}",
            request_serializer=type(request).SerializeToString,
            response_deserializer=rpc.reply.FromString,
        )
        start = method.future if isinstance(channel, grpc.Channel) else method
        return start(request, metadata=self.metadata)

    def link(self, channel: Channel, frames: Any = None) -> Any:
        method: Any = channel.stream_stream(
            "/tenure.v1.Broker/Link",
            request_serializer=ClientFrame.SerializeToString,
            response_deserializer=ServerFrame.FromString,
        )
        return method(frames, metadata=self.metadata)

    def _close_if_unused(self, channel: Channel) -> None:
        if not self._calls[channel] and channel not in self._current.values():
            del self._calls[channel]
            self._close(channel)


def failure(error: Any) -> Failure:
    """Read a `grpc.RpcError`."""
    if refusal := refusal_of(error):
        return Failure.of(refusal)
    code, message = error.code(), error.details() or error.code().name
    if code in _BARE_STATUSES:
        return Failure(_BARE_STATUSES[code], message)
    # gRPC puts the cause last, after a sentence that is the same for all of them.
    cause = message.rpartition("last error: ")[2]
    for symptom, meaning in _TLS_SYMPTOMS.items():
        if symptom in cause:
            return Failure(Fault.BROKEN, f"{cause}; {meaning}")
    hung_up = "failed to connect" in message and cause.endswith("Socket closed")
    without_tls = "handshake" not in cause.lower()
    return Failure(Fault.BROKEN, cause, guess=_HUNG_UP if hung_up and without_tls else "")
