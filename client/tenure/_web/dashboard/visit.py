"""One request for a page or an action, by a token that a node has accepted."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from http import HTTPStatus
from typing import TypeVar

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from tenure._api.async_client import AsyncClient
from tenure._types.errors import InvalidArgument, Unavailable
from tenure._types.results import Status
from tenure._web.dashboard import urls
from tenure._web.dashboard.display.templates import templates
from tenure._web.dashboard.monitoring import attention
from tenure._web.dashboard.monitoring.history import GroupKey
from tenure._web.dashboard.monitoring.monitor import Monitor, Read, SampledGroups
from tenure._web.dashboard.monitoring.shared_reads import PERIOD_S, Key, Reading
from tenure._web.gateway import gateway_of

T = TypeVar("T")

TOKEN_COOKIE, CSRF_COOKIE, THEME_COOKIE = "tenure_token", "tenure_csrf", "tenure_theme"
_STATUS_PERIOD_S = 0.9
"""Just under the time between the refreshes of the cluster's page."""


class Visit:
    def __init__(self, request: Request, monitor: Monitor, form: QueryParams) -> None:
        self.request = request
        self.monitor = monitor
        self.query = request.query_params
        self.form = form
        self._is_refresh = script_asks_for(request) == "refresh"
        self._status: Status | None = None
        self._stale: list[Reading[object]] = []
        self._is_behind = False

    @property
    def stream(self) -> str:
        return str(self.request.path_params["stream"])

    @property
    def group_key(self) -> GroupKey:
        return self.stream, self.request.path_params["group"]

    def client(self) -> AbstractContextManager[AsyncClient]:
        return gateway_of(self.request).clients.borrow(token_of(self.request))

    async def check_token(self) -> Reading[Status]:
        """Read the status. It needs no right, so it is refused only if the token is not valid."""
        status = await self.monitor.status(_STATUS_PERIOD_S if self._is_refresh else 0)
        self._status = status.value
        return self._noted(status)

    @property
    def status(self) -> Status:
        if self._status is None:
            raise Unavailable("no node has answered yet")
        return self._status

    async def read(
        self, key: Key, read: Read[T], *, period_s: float = PERIOD_S, costly: bool = False
    ) -> Reading[T]:
        """Read through the token's shared reads. A refresh accepts an answer `period_s` old."""
        max_age_s = period_s if self._is_refresh else 0
        return self._noted(await self.monitor.read(key, read, max_age_s, costly=costly))

    async def sampled_groups(self) -> Reading[SampledGroups]:
        return self._noted(await self.monitor.sampled_groups(fresh=not self._is_refresh))

    def render(self, template: str, **context: object) -> Response:
        return render(
            self.request,
            template,
            HTTPStatus.OK,
            stale=max(self._stale, key=lambda reading: reading.age_s, default=None),
            is_behind=self._is_behind and not self._is_refresh,
            cluster=self._status,
            cluster_findings=attention.of_cluster(self._status) if self._status else [],
            **context,
        )

    def done(self, message: str, page: str) -> Response:
        """End an action. The script shows the message and stays; a plain form goes to the page."""
        if script_asks_for(self.request):
            return JSONResponse({"message": message})
        return RedirectResponse(page, HTTPStatus.SEE_OTHER)

    def done_changing_jobs(self, message: str) -> Response:
        """End an action that has changed a group's jobs, and drop the group's cached reads."""
        self.monitor.reads.forget(*self.group_key)
        return self.done(message, urls.group(self.group_key))

    def field(self, name: str, label: str, parse: Callable[[str], T], if_empty: str = "") -> T:
        """Read a field of the form. `parse` refuses a bad value with `ValueError`."""
        try:
            return parse(self.form.get(name, "").strip() or if_empty)
        except ValueError as error:
            raise InvalidArgument(f"{label}: {error}") from None

    def _noted(self, reading: Reading[T]) -> Reading[T]:
        """Remember a reading that is stale or behind, so that the page can say so."""
        self._is_behind |= reading.is_behind
        if reading.is_stale:
            self._stale.append(Reading(None, reading.error, reading.age_s))
        return reading


def token_of(request: Request) -> str:
    return request.cookies.get(TOKEN_COOKIE, "")


def own_url(request: Request) -> str:
    """The path and the query. `request.url` would take an encoded "?" for the query's start."""
    query = str(request.query_params)
    return f"{request.scope['raw_path'].decode()}{'?' if query else ''}{query}"


def script_asks_for(request: Request) -> str | None:
    """What the dashboard's script wants, if the request is its own: "refresh", or "page"."""
    return request.headers.get("tenure-script")


def required(reading: Reading[T]) -> T:
    """Return the value of a reading that the page cannot do without, or raise its error."""
    if reading.value is None:
        raise reading.error or Unavailable("the cluster has not answered yet")
    return reading.value


def render(
    request: Request, template: str, code: int = HTTPStatus.OK, **context: object
) -> Response:
    path = own_url(request).partition("?")[0]

    def here(**changes: object) -> str:
        """This page's URL, with other values of some parameters."""
        return urls.with_query(path, **{**request.query_params, **changes})

    page = templates.get_template(template).render(
        {"stale": None, "is_behind": False, "cluster": None, "cluster_findings": []},
        here=here,
        request_url=own_url(request),
        section=path.split("/")[1],
        query=request.query_params,
        csrf=request.state.csrf,
        theme=request.cookies.get(THEME_COOKIE),
        has_token=bool(token_of(request)),
        **context,
    )
    return HTMLResponse(page, code)
