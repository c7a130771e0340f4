"""The page for any other path. The API answers for those under /v1."""

from starlette.convertors import PathConvertor, register_url_convertor
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response

from tenure._web.dashboard.routing import open_route
from tenure._web.problems import Problem
from tenure_proto.v1.refusal_pb2 import Refusal


class _OutsideApi(PathConvertor):
    regex = "(?!v1(?:/|$)).*"


async def _not_found(request: Request, form: QueryParams) -> Response:
    raise Problem(Refusal.NOT_FOUND, "there is no page at this address")


register_url_convertor("outside_api", _OutsideApi())
ROUTES = [open_route("GET", "/{path:outside_api}", _not_found)]
