"""Logging in with a token, which the browser then keeps in a cookie, and logging out."""

import re
from http import HTTPStatus

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from tenure._types.errors import TenureError
from tenure._web.dashboard.routing import monitors_of, open_route, set_cookie
from tenure._web.dashboard.visit import TOKEN_COOKIE, render, token_of
from tenure._web.problems import Problem

# Browsers read "//host" and "/\host" as other sites, and skip tabs and line breaks.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


def _next_page(request: Request) -> str:
    wanted = request.query_params.get("next", "")
    return wanted if _OWN_PAGE.fullmatch(wanted) else "/"


async def _show(request: Request, form: QueryParams) -> Response:
    return render(request, "login.html", next_page=_next_page(request), problem=None)


async def _log_in(request: Request, form: QueryParams) -> Response:
    token, next_page = form.get("token", "").strip(), _next_page(request)
    try:
        await monitors_of(request).of(token)
    except (Problem, TenureError) as error:
        problem = Problem.of(error)
        return render(request, "login.html", problem.status, next_page=next_page, problem=problem)
    response = RedirectResponse(next_page, HTTPStatus.SEE_OTHER)
    set_cookie(request, response, TOKEN_COOKIE, token)
    return response


async def _log_out(request: Request, form: QueryParams) -> Response:
    if token := token_of(request):
        monitors_of(request).end(token)
    response = RedirectResponse("/", HTTPStatus.SEE_OTHER)
    response.delete_cookie(TOKEN_COOKIE, httponly=True, samesite="strict")
    return response


ROUTES = [
    open_route("GET", "/login", _show),
    open_route("POST", "/login", _log_in),
    open_route("POST", "/logout", _log_out),
]
