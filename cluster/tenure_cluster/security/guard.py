"""Authenticating each call, and checking the right that its RPC needs.

`identify` runs before the request is decoded and `authorize` after, when its stream is known. A
call may outlast its token's rights, so `authorize` runs again before anything that it has read is
sent. A client is identified by its bearer token, and a peer by its TLS certificate.
"""

from collections.abc import Callable
from contextvars import ContextVar
from operator import attrgetter
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor

from tenure_cluster.config.placement import Placement
from tenure_cluster.security.access import OPEN, Access, Right, denied
from tenure_cluster.security.keyring import Keyring

caller: ContextVar[Access] = ContextVar("caller")
"""The access of the call being served."""

_Check = Callable[[Access, Any], None]


def _on(right: Right, field: str = "stream") -> _Check:
    return lambda access, request: access.require(right, attrgetter(field)(request))


def _any_token(access: Access, request: object) -> None:
    """For an RPC that needs no right, or whose handler checks each stream that it touches."""


def _resolve(access: Access, request: Any) -> None:
    creates_group = request.create and request.group
    access.require(Right.CONSUME if creates_group else Right.ANY, request.stream)


# An RPC that is not listed needs admin on every stream.
_CHECKS: dict[str, _Check] = {
    "Publish": _on(Right.PUBLISH),
    "Poll": _on(Right.CONSUME),
    "Settle": _any_token,
    "Read": _on(Right.CONSUME),
    "Subscribe": _on(Right.CONSUME),
    "Fetch": _on(Right.CONSUME),
    "Link": _any_token,
    "Status": _any_token,
    "Resolve": _resolve,
    "DeclareStream": _on(Right.PUBLISH, "name"),
    "UpdateStream": _on(Right.ADMIN, "name"),
    "DeleteStream": _on(Right.ADMIN, "name"),
    "ListStreams": _any_token,
    "DeclareGroup": _on(Right.CONSUME),
    "UpdateGroup": _on(Right.ADMIN),
    "DeleteGroup": _on(Right.ADMIN),
    "ListGroups": _on(Right.ANY),
    "GetLedger": _on(Right.ANY),
    "GetLedgers": _any_token,
    "ListDeadLetters": _on(Right.CONSUME),
    "Locate": _on(Right.CONSUME),
    "Sweep": _on(Right.ADMIN, "sweep.stream"),
    "DeclareSchedule": _on(Right.PUBLISH),
    "DeleteSchedule": _any_token,
    "ListSchedules": _any_token,
    "Complete": _any_token,
    "GetResult": _on(Right.CONSUME),
    "Cancel": _on(Right.CONSUME, "cancel.stream"),
    "Reschedule": _on(Right.CONSUME, "reschedule.stream"),
    "Seek": _on(Right.ADMIN, "seek.stream"),
    "Find": _on(Right.CONSUME),
    "Peek": _on(Right.CONSUME),
    "SearchDeadLetters": _on(Right.CONSUME),
    "CountDeadLetters": _on(Right.CONSUME),
    "ListConsumers": _on(Right.CONSUME),
    "GetStreamSizes": _any_token,
    "ServerReflectionInfo": _any_token,
}


class Guard:
    def __init__(self, keyring: Keyring | None, placement: Callable[[], Placement] | None) -> None:
        """`keyring` is None without tokens, and `placement` is None without TLS."""
        self._keyring = keyring
        self._placement = placement

    def identify(
        self, method: MethodDescriptor, context: "grpc.aio.ServicerContext[Any, Any]"
    ) -> None:
        """Set `caller`, or refuse a call without valid credentials."""
        access = OPEN
        if is_for_peers(method):
            if self._placement is not None:
                access = self._peer(method, context, self._placement())
        elif self._keyring is not None:
            headers = dict(iter(context.invocation_metadata() or ()))
            access = self._keyring.identify(str(headers.get("authorization", "")))
        caller.set(access)

    def authorize(self, method: MethodDescriptor, request: object = None) -> None:
        """Refuse the request unless `caller` has the right that it needs."""
        access = caller.get()
        if access is OPEN or is_for_peers(method):
            return
        access.require_current()
        if method.name in _CHECKS:
            _CHECKS[method.name](access, request)
        else:
            access.require_everything()

    def _peer(
        self,
        method: MethodDescriptor,
        context: "grpc.aio.ServicerContext[Any, Any]",
        placement: Placement,
    ) -> Access:
        # A removed node gets as far as the hello, which tells it so.
        members = [*placement.members, *(placement.removed if method.name == "Talk" else ())]
        # gRPC gives identities only for a certificate that it asked for and has verified.
        names = {name.decode(errors="replace") for name in context.peer_identities() or ()}
        nodes = frozenset(names.intersection(members))
        if not nodes:
            raise denied("only a member of the cluster may call Peer")
        return Access("peer", nodes=nodes)


def is_for_peers(method: MethodDescriptor) -> bool:
    return method.containing_service.name == "Peer"
