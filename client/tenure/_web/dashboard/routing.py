"""What happens around every page and action: the CSRF token, the login, and errors.

A form must send back the random value of the CSRF cookie. Another site can make a browser post a
form here, but cannot read that value. No gateway has to remember it, so any of them can check it.
"""

import secrets
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from tenure._types.errors import TenureError
from tenure._web.dashboard import urls
from tenure._web.dashboard.monitoring.monitors import Monitors, is_unknown_token
from tenure._web.dashboard.visit import (
    CSRF_COOKIE,
    Visit,
    own_url,
    render,
    script_asks_for,
    token_of,
)
from tenure._web.problems import Problem
from tenure_proto.units import MIB
from tenure_proto.v1.refusal_pb2 import Refusal

_MAX_FORM_BYTES = MIB

Handler = Callable[[Visit], Awaitable[Response]]
OpenHandler = Callable[[Request, QueryParams], Awaitable[Response]]
"""It gets the form, and runs whether or not anybody is logged in."""


def page(path: str, handler: Handler) -> Route:
    return open_route("GET", path, _logged_in(handler))


def action(path: str, handler: Handler) -> Route:
    return open_route("POST", path, _logged_in(handler))


def open_route(method: str, path: str, handler: OpenHandler) -> Route:
    async def endpoint(request: Request) -> Response:
        sent_csrf = request.cookies.get(CSRF_COOKIE)
        request.state.csrf = sent_csrf or secrets.token_urlsafe()
        try:
            form = await _checked_form(request) if method == "POST" else QueryParams()
            response = await handler(request, form)
        except (Problem, TenureError) as error:
            response = _answer_to(request, Problem.of(error))
        if not sent_csrf:
            set_cookie(request, response, CSRF_COOKIE, request.state.csrf)
        return response

    return Route(path, endpoint, methods=[method], include_in_schema=False)


def monitors_of(request: Request) -> Monitors:
    monitors: Monitors = request.app.state.monitors
    return monitors


def set_cookie(request: Request, response: Response, name: str, value: str) -> None:
    """Set a session cookie. If a balancer has terminated TLS, only Origin shows that it is used."""
    uses_tls = request.url.is_secure or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(name, value, secure=uses_tls, httponly=True, samesite="strict")


def _logged_in(handler: Handler) -> OpenHandler:
    async def checked(request: Request, form: QueryParams) -> Response:
        monitor = await monitors_of(request).of(token_of(request))
        visit, monitor.watched_at = Visit(request, monitor, form), time.monotonic()
        error = (await visit.check_token()).error
        if error is not None and is_unknown_token(error):
            raise error
        return await handler(visit)

    return checked


async def _checked_form(request: Request) -> QueryParams:
    body = await request.body()
    if len(body) > _MAX_FORM_BYTES:
        raise Problem(Refusal.TOO_LARGE, f"a form may have {_MAX_FORM_BYTES:,} bytes")
    form = QueryParams(body)
    if not secrets.compare_digest(form.get("csrf", "").encode(), request.state.csrf.encode()):
        raise Problem(
            Refusal.PERMISSION_DENIED, "the form has no valid CSRF token; reload the page"
        )
    return form


def _answer_to(request: Request, problem: Problem) -> Response:
    by_script = script_asks_for(request) is not None
    if problem.reason == Refusal.UNAUTHENTICATED:
        monitors_of(request).end(token_of(request))
        if by_script:
            return problem.response()
        wanted = own_url(request)
        after_login = wanted if request.method == "GET" and wanted != "/" else None
        return RedirectResponse(urls.with_query("/login", next=after_login), HTTPStatus.SEE_OTHER)
    if by_script and request.method == "POST":
        return problem.response()
    is_live = request.method == "GET" and problem.status == HTTPStatus.SERVICE_UNAVAILABLE
    return render(request, "error.html", problem.status, problem=problem, is_live=is_live)
