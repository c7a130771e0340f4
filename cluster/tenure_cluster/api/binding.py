"""Binds a service's methods to gRPC.

Every call passes through here. It is authenticated, decoded and authorized on the way in, and a
refusal becomes a gRPC status on the way out. A client's call counts against the node's capacity,
and its messages are read and sent through its `allowance`.

gRPC reads the request of a unary call before it calls the handler. So every RPC is served as if its
client streamed, which is the same on the wire, and the node decides when to read.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from itertools import chain
from typing import Any, TypeAlias
from urllib.parse import unquote

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.descriptor_pb2 import MethodDescriptorProto
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from tenure_cluster.api.allowance import Allowance, allowance
from tenure_cluster.api.capacity import WINDOW_BYTES, Capacity
from tenure_cluster.security.guard import Guard, is_for_peers
from tenure_proto import fields
from tenure_proto._statuses import status_of
from tenure_proto.formats import DamagedError
from tenure_proto.refusals import RefusedError, invalid
from tenure_proto.units import KIB, MIB
from tenure_proto.v1.refusal_pb2 import Refusal

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_CHANGING = (
    *("Publish", "Settle", "Complete", "Sweep", "Cancel", "Reschedule", "Seek"),
    *("Declare", "Update", "Delete", "Add", "Remove"),
)
"""How the names of the RPCs begin whose reply says what they did. It is sent whatever the token
has become meanwhile, because a refusal would say that nothing was done."""
_PAGED = (
    *("ListDeadLetters", "SearchDeadLetters", "CountDeadLetters", "Peek"),
    *("ListStreams", "ListGroups", "ListSchedules", "ListConsumers"),
)
_PAGE_BYTES = MIB
"""The room that those RPCs wait for, since their replies can be large but cannot be sized first."""
_WITH_RECORDS = ("Publish", "Complete")
_MAX_KEPT_REQUEST_BYTES = 4 * KIB
_OWN_HEADERS_BYTES = KIB
"""For the headers that gRPC keeps to itself, and does not show as metadata."""


class StreamingCall:
    """The server's end of a peer's call, which never waits for room or time."""

    def __init__(self, method: MethodDescriptor, context: Context) -> None:
        self._type = GetMessageClass(method.input_type)
        self._context = context

    async def read(self) -> Any:
        """Return the next request, or None at the end."""
        data = await self._receive()
        return None if data is None else _decode(self._type, data)

    async def write(self, response: Message) -> None:
        await self._send(response.SerializeToString())

    def encode_reply(self, response: Message) -> bytes:
        """Encode the only response of a unary call."""
        return response.SerializeToString()

    async def _receive(self) -> bytes | None:
        data = await self._context.read()
        return data if isinstance(data, bytes) else None

    async def _send(self, data: bytes) -> None:
        try:
            await self._context.write(data)
        except (grpc.aio.BaseError, RuntimeError):
            raise ConnectionResetError from None


class _ClientCall(StreamingCall):
    def __init__(
        self, method: MethodDescriptor, context: Context, guard: Guard, capacity: Capacity
    ) -> None:
        super().__init__(method, context)
        self._method = method
        self._guard = guard
        self._max_payload_bytes = capacity.max_payload_bytes
        self._allowance = Allowance(capacity, _address(context.peer()), method.name)
        allowance.set(self._allowance)
        _when_call_ends(self._allowance.close)
        self._request: Message | None = None
        """Kept for an RPC that reads, whose right is checked again."""
        first_bytes = dict.fromkeys(_WITH_RECORDS, capacity.max_payload_bytes)
        first_bytes |= {"Settle": KIB, "Link": KIB}
        self._expected_bytes = first_bytes.get(method.name)
        """The likely size of the next request, or None for an RPC that carries no writes."""
        self._has_read = False

    async def read(self) -> Any:
        data = await self._allowance.read(self._receive, self._expected_bytes)
        if data is None:
            return None
        request = _decode(self._type, data)
        if self._expected_bytes is not None:
            # A link's first frame only opens it, and says nothing of the size of the second.
            self._expected_bytes = len(data) if self._has_read else self._max_payload_bytes
        else:
            if len(data) > _MAX_KEPT_REQUEST_BYTES:
                # The call may wait for an hour. Only a copy frees what it has no use for.
                request.DiscardUnknownFields()
                request = self._type.FromString(request.SerializeToString())
                self._allowance.release_request()
            self._request = request
        self._has_read = True
        return request

    async def write(self, response: Message) -> None:
        data = self.encode_reply(response)
        del response  # It can be megabytes, and the client may be slow to take them.
        try:
            await self._send(data)
        finally:
            self._allowance.sent()

    def encode_reply(self, response: Message) -> bytes:
        if self._request is not None and not self._method.name.startswith(_CHANGING):
            self._guard.authorize(self._method, self._request)
        data = response.SerializeToString()
        self._allowance.sending(len(data))
        return data


def bind(
    descriptor: ServiceDescriptor,
    service: object,
    guard: Guard,
    capacity: Capacity,
    on_damage: Callable[[DamagedError], None],
) -> grpc.GenericRpcHandler:
    """Serve each RPC with the method of its name in snake case.

    A unary method takes the request and returns the response. A server-streaming method takes
    the request and a `StreamingCall`, and a bidirectional one takes only the `StreamingCall`.
    """
    handlers = {}
    for method in descriptor.methods:
        serve = getattr(service, re.sub(r"(?<=.)([A-Z])", r"_\1", method.name).lower())
        handlers[method.name] = _handler(method, serve, guard, capacity, on_damage)
    return grpc.method_handlers_generic_handler(descriptor.full_name, handlers)


def _handler(
    method: MethodDescriptor,
    serve: Callable[..., Awaitable[Any]],
    guard: Guard,
    capacity: Capacity,
    on_damage: Callable[[DamagedError], None],
) -> "grpc.RpcMethodHandler[Any, Any]":
    shape = MethodDescriptorProto()
    method.CopyToProto(shape)
    streams_in, streams_out = shape.client_streaming, shape.server_streaming

    async def handle(_: object, context: Context) -> bytes | None:
        result = await respond(context)
        if not isinstance(result, RefusedError):
            return result
        # An abort leaves this frame in a reference cycle, so the request must not be in it.
        status = status_of(result)
        return await context.abort(status.code, status.details, status.trailing_metadata)

    async def respond(context: Context) -> bytes | RefusedError | None:
        try:
            call = _begin(method, context, guard, capacity)
            arguments = [] if streams_in else [await _read_only_request(call)]
            guard.authorize(method, *arguments)
            if method.name in _PAGED:
                await allowance.get().reserve(_PAGE_BYTES)
            if streams_out:
                await serve(*arguments, call)
                return None
            # No reference stays here, so the method can free its request before it waits.
            return call.encode_reply(await serve(arguments.pop()))
        except ConnectionResetError:
            return None
        except RefusedError as error:
            # The traceback also holds the request, and may be part of a cycle.
            error.__context__ = None
            return error.with_traceback(None)
        except DamagedError as error:
            on_damage(error)
            return RefusedError(Refusal.NO_LEADER, "this replica is damaged; try another node")

    if streams_out:
        return grpc.stream_stream_rpc_method_handler(handle)
    return grpc.stream_unary_rpc_method_handler(handle)


def _begin(
    method: MethodDescriptor, context: Context, guard: Guard, capacity: Capacity
) -> StreamingCall:
    metadata = chain.from_iterable(context.invocation_metadata() or ())
    arrived_bytes = _OWN_HEADERS_BYTES + sum(map(len, metadata))
    try:
        guard.identify(method, context)
        if not is_for_peers(method):
            return _ClientCall(method, context, guard, capacity)
        count_call(capacity, context, method.name, is_peer=True)
        return StreamingCall(method, context)
    except RefusedError:
        if method.name in (*_WITH_RECORDS, "Settle"):
            arrived_bytes += WINDOW_BYTES  # gRPC drops what it has of the request.
        raise
    finally:
        if connection := capacity.connections.get(_address(context.peer())):
            connection.account_for(arrived_bytes)


def count_call(capacity: Capacity, context: Context, rpc: str, *, is_peer: bool = False) -> None:
    """Count a call that has no allowance. A client's may be refused as BUSY."""
    connection = capacity.begin_call(_address(context.peer()), rpc, is_peer=is_peer)
    _when_call_ends(lambda: capacity.end_call(connection, rpc))


async def _read_only_request(call: StreamingCall) -> Any:
    if (request := await call.read()) is None:
        raise invalid("the call has no request")
    return request


def _when_call_ends(callback: Callable[[], None]) -> None:
    """gRPC sends a unary reply after the handler returns, but before the handler's task ends."""
    task = asyncio.current_task()
    assert task is not None
    task.add_done_callback(lambda _: callback())


@lru_cache(maxsize=1024)
def _address(peer: str) -> str:
    """The caller's HOST:PORT, from a URI such as `ipv6:%5B::1%5D:40000`."""
    return re.sub(r"^\w+:|\[|(%\w+)?\]", "", unquote(peer))


def _decode(message_type: type[Message], data: bytes) -> Message:
    try:
        fields.check_count("the request", message_type, data)
        return message_type.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise invalid(f"the request is not a valid {message_type.DESCRIPTOR.name}") from None
