"""Every operation of the OpenAPI description, with a request that it takes."""

from typing import NamedTuple

from tenure._web import api

DOCUMENT = api.openapi.describe(api.OPERATIONS, "test")

_BODIES = {
    "publish": {"records": [{"text": ""}, {"text": ""}]},
    "seek": {"start": "new"},
    "reschedule": {"delay": 600},
    "redrive_dead": {"all": True},
    "discard_dead": {"all": True},
}
_QUERIES = {"find": {"id": "an id"}}


class Route(NamedTuple):
    name: str
    method: str
    path: str
    described: dict

    def url(self, stream, shard=0):
        return self.path.format(stream=stream, group="workers", name=stream, shard=shard, offset=0)

    def request(self, http, stream, shard=0, lease_token="", **options):
        """The reply is read, unless it is a stream of events."""
        body = {
            **_BODIES,
            "settle": {"settlements": [{"token": lease_token, "verb": "extend", "duration": 600}]},
            "declare_schedule": {"stream": stream, "every": 3600},
        }.get(self.name, {})
        options = {
            "json": body if self.takes_body else None,
            "params": _QUERIES.get(self.name),
        } | options
        with http.stream(self.method, self.url(stream, shard), **options) as reply:
            if reply.headers.get("content-type") != "text/event-stream":
                reply.read()
        return reply

    @property
    def takes_body(self):
        return "requestBody" in self.described


ROUTES = [
    Route(described["operationId"], method.upper(), path, described)
    for path, methods in DOCUMENT["paths"].items()
    for method, described in methods.items()
]
