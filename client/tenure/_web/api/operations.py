"""How a request reaches a route's function, and how its result or error reaches the caller.

A route is an async function that takes a `Call` first. Its `body` parameter is the JSON body, and
its other parameters come from the path or the query. Pydantic checks them against the annotations,
from which `openapi` also writes the description. The result is sent as JSON, None as 204, and what
an async generator yields as server-sent events.

FastAPI's own routes would do the same, but solving their dependencies costs more than a publish.
"""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, create_model
from pydantic_core import to_json
from starlette.routing import BaseRoute, Match, NoMatchFound, Route
from starlette.types import Receive, Scope, Send

from tenure._api.async_client import AsyncClient
from tenure._core.core import Plan
from tenure._core.logs import log
from tenure._types.errors import TenureError
from tenure._web import names  # noqa: F401 (it registers the convertor for {stream:name})
from tenure._web.api import validation
from tenure._web.api.fields import Body, Timeout
from tenure._web.capacity import Share
from tenure._web.gateway import Gateway
from tenure._web.problems import Problem
from tenure_proto.refusals import quoted
from tenure_proto.v1.refusal_pb2 import Refusal

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

_PARAMETERS = ConfigDict(extra="forbid", allow_inf_nan=False)
_OTHER_PATHS = ("/v1", "/openapi.json", "/healthz", "/readyz")
_TURNS_TO_SEE_HANG_UP = 6
"""The event loop reads a hang-up one turn after the request, and takes more to pass it on."""
_JSON = (b"content-type", b"application/json")
# X-Accel-Buffering keeps nginx from holding events back.
_EVENT_HEADERS = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]


@dataclass(slots=True)
class Call:
    """One request, with the client that has its caller's token."""

    gateway: Gateway
    client: AsyncClient
    timeout: float | None
    scope: Scope
    receive: Receive

    async def run(self, plan: Plan[T]) -> T:
        return await self.client._driver().run(plan)

    def will_wait(self) -> None:
        """Count this request as a long poll or a subscription, or raise BUSY."""
        share: Share = self.scope["share"]
        share.take_wait(_bearer_token(self.scope))

    @asynccontextmanager
    async def interruptible(self, *, by_stop: bool = True) -> AsyncIterator[None]:
        """Leave the block early, with no error, if the caller hangs up or the gateway stops."""

        async def interrupt_after(event: Callable[[], Any]) -> None:
            await event()
            if not block.expired():
                block.reschedule(0)

        events = [self.receive, self.gateway.stopping.wait] if by_stop else [self.receive]
        watchers = [asyncio.create_task(interrupt_after(event)) for event in events]
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as block:
                    yield
        finally:
            for watcher in watchers:
                watcher.cancel()

    async def require_caller(self) -> None:
        """Raise if the caller had hung up by the time that its request was read."""
        for _ in range(_TURNS_TO_SEE_HANG_UP):
            await asyncio.sleep(0)
        if self.has_hung_up():
            raise Problem(Refusal.BUSY, "the caller hung up before its request was read")

    def has_hung_up(self) -> bool:
        """Look without waiting, so that the answer still holds when the reply is written."""
        receiving = self.receive().__await__()
        try:
            next(receiving)
        except StopIteration:
            return True
        receiving.close()
        return False


class Operation(Route):
    def __init__(self, method: str, path: str, function: Callable[..., Any], tag: str) -> None:
        super().__init__(path, function, methods=[method])
        self.app = self._serve
        self.method = method
        self.tag = tag
        self.signature = inspect.signature(function)
        self.is_public = not path.startswith("/v1/")
        self.streams_events = inspect.isasyncgenfunction(function)
        body = self.signature.parameters.get("body")
        self._takes_body = body is not None
        self.body_type: Any = body.annotation if body else Body if method == "POST" else None

    @cached_property
    def parameters(self) -> type[BaseModel]:
        """Those of the path and the query."""
        fields: dict[str, Any] = {
            name: (each.annotation, ... if each.default is each.empty else each.default)
            for name, each in self.signature.parameters.items()
            if name not in ("call", "body")
        }
        return create_model(self.name, __config__=_PARAMETERS, **fields, timeout=(Timeout, None))

    @cached_property
    def _body(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.body_type)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        gateway: Gateway = scope["app"].state.gateway
        try:
            arguments = self._arguments(scope, (await receive()).get("body", b""))
            token = "" if self.is_public else _bearer_token(scope)
            with gateway.clients.borrow(token) as client:
                call = Call(gateway, client, arguments.pop("timeout"), scope, receive)
                if self.streams_events:
                    await _send_events(call, self.endpoint(call, **arguments), send)
                    return
                reply = await self.endpoint(call, **arguments)
                body = None if reply is None else to_json(reply)
        except Exception as error:
            await problem_of(error).response()(scope, receive, send)
            return
        status, headers = 204, []
        if body is not None:
            status, headers = 200, [_JSON, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body or b""})

    def _arguments(self, scope: Scope, body: bytes) -> dict[str, Any]:
        # The server has decoded it, so the stream "a/groups/b" would have matched a group's route.
        if b"%2f" in scope["raw_path"].lower():
            raise Problem(Refusal.INVALID_ARGUMENT, "a name cannot contain '/'")
        given = scope["path_params"]
        if query := scope["query_string"]:
            given = validation.with_query(given, query)
        try:
            arguments = self.parameters.model_validate(given).__dict__
        except ValidationError as error:
            raise validation.invalid(error, "parameter") from None
        if self.body_type is not None:
            try:
                checked = self._body.validate_json(body or b"{}")
            except ValidationError as error:
                raise validation.invalid(error, "field") from None
            if self._takes_body:
                arguments["body"] = checked
        return arguments


class Routes:
    """The operations under one heading of the description. Call it to decorate a function."""

    def __init__(self, tag: str) -> None:
        self._tag = tag
        self.operations: list[Operation] = []

    def __call__(self, method: str, path: str) -> Callable[[Function], Function]:
        def add(function: Function) -> Function:
            self.operations.append(Operation(method, path, function, self._tag))
            return function

        return add


class Unrouted(BaseRoute):
    """Answers what is meant for the API and matches no operation."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self._operations = operations

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        is_ours = scope["path"].startswith("/v1/") or scope["path"] in _OTHER_PATHS
        return Match.FULL if is_ours and scope["type"] == "http" else Match.NONE, {}

    def url_path_for(self, name: str, /, **path_params: Any) -> Any:
        raise NoMatchFound(name, path_params)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        methods = [each.method for each in self._operations if each.path_regex.match(path)]
        if allowed := ", ".join(["GET"] if path == "/openapi.json" else methods):
            detail = f"{quoted(path)} takes only {allowed}"
            status = HTTPStatus.METHOD_NOT_ALLOWED
            response = Problem(Refusal.INVALID_ARGUMENT, detail, status).response()
            response.headers["Allow"] = allowed
        else:
            detail = f"there is no route {quoted(path)}; /openapi.json lists them"
            response = Problem(Refusal.NOT_FOUND, detail).response()
        await response(scope, receive, send)


def problem_of(error: Exception) -> Problem:
    if isinstance(error, Problem | TenureError):
        return Problem.of(error)
    log.error("a request failed in the gateway", exc_info=error)
    detail = "the gateway failed, and its log says why; the request may have taken effect"
    return Problem(Refusal.OUTCOME_UNKNOWN, detail, HTTPStatus.INTERNAL_SERVER_ERROR)


def header(scope: Scope, name: bytes) -> str:
    for key, value in scope["headers"]:
        if key == name:
            return str(value.decode("latin-1"))
    return ""


def _bearer_token(scope: Scope) -> str:
    scheme, _, token = header(scope, b"authorization").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


async def _send_events(call: Call, events: AsyncGenerator[bytes, None], send: Send) -> None:
    """An error before the first event is raised. A later one is sent as the last event."""

    async def write(chunk: bytes, *, is_last: bool = False) -> None:
        await send({"type": "http.response.body", "body": chunk, "more_body": not is_last})

    async with aclosing(events):
        first, last = await anext(events), b""
        await send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
        try:
            if call.scope["method"] != "HEAD":
                async with call.interruptible():
                    await write(first)
                    async for chunk in events:
                        await write(chunk)
        except Exception as error:
            last = b"event: problem\ndata: %b\n\n" % to_json(problem_of(error).body())
    await write(last, is_last=True)
