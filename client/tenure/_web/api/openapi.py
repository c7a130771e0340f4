"""The OpenAPI description, written from the operations' annotations and docstrings."""

import inspect
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from typing import Annotated, Any, NotRequired

from pydantic import create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from typing_extensions import TypedDict

from tenure._web import problems
from tenure._web.api.fields import REPLY, doc
from tenure._web.api.leases import Settled
from tenure._web.api.operations import Operation
from tenure._web.api.publishing import Receipt
from tenure_proto.v1.refusal_pb2 import Refusal

Json = dict[str, Any]

_INTRODUCTION = (
    "A Raft-replicated work queue. Durations are seconds, and times are RFC 3339. An error is a "
    "Problem, and changed nothing unless its reason is OUTCOME_UNKNOWN."
)
_OF_BODIES = {
    HTTPStatus.REQUEST_TIMEOUT: "The body was too slow to arrive.",
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE: "The Content-Type is not application/json.",
}
_LAST_EVENT_ID = {
    "name": "Last-Event-ID",
    "in": "header",
    "description": "The id of the last event received. It takes the place of `start`.",
    "schema": {"type": "string"},
}
_OF_CLIENT_FIELDS = {
    "stream": "The stream's name.",
    "name": "Its name.",
    "paused": "Nothing is leased until the group is resumed.",
    "published": "How many records the group has been given.",
    "ready": "How many wait for a consumer.",
    "delayed": "How many are not due yet.",
    "inflight": "How many are leased.",
    "completed": "How many were completed.",
    "dead": "How many are dead letters.",
    "discarded": "How many were cancelled, purged, discarded or expired.",
    "attempts": "How many attempts the job has used.",
    "reason": "Why its last attempt failed.",
    "died_at": "When it became a dead letter. For several, the latest.",
    "letters": "How many dead letters have this reason.",
    "host": "The host that it runs on.",
    "pid": "The id of its process.",
    "held": "How many records it has leased.",
    "cluster_id": "Tells this cluster from any other.",
    "nodes": "Every node of the cluster.",
    "addresses": "Where clients reach it.",
    "up": "The node that answered has heard from it lately.",
    "disk_size_bytes": "Of the disk that its data is on, or null if that is not known.",
    "shards": "Every shard of the cluster.",
    "id": "The shard's number. The catalog has -1.",
    "leader": "The node that leads it, if one does.",
    "replicas": "Its voters.",
    "term": "Its Raft term.",
}
"""For the fields of the client's dataclasses that have no docstring."""


class ItemProblem(TypedDict):
    """An item of the request that failed."""

    problem: "Problem"


class Problem(TypedDict):
    """An error, as RFC 9457 has it."""

    title: Annotated[str, doc("The name of the HTTP status.")]
    status: Annotated[int, doc("The HTTP status.")]
    reason: Annotated[
        str,
        doc(
            "The protocol's reason. Except with OUTCOME_UNKNOWN, nothing was changed.",
            json_schema_extra={"enum": list(map(Refusal.Reason.Name, problems.STATUSES))},
        ),
    ]
    detail: Annotated[str, doc("What went wrong, for a person to read.")]
    results: NotRequired[
        Annotated[
            list[Receipt | Settled | ItemProblem],
            doc("If the records or settlements of a request fared differently: each, in order."),
        ]
    ]
    declined: NotRequired[
        Annotated[bool, doc("For a record of a repeat: it was not sent, and never will be.")]
    ]


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def describe(operations: Sequence[Operation], version: str) -> Json:
    bodies, body_schemas = _schemas(
        {each.name: each.body_type for each in operations if each.body_type}, "validation"
    )
    reply_types = {each.name: each.signature.return_annotation for each in operations}
    replies, reply_schemas = _schemas(
        {each.name: reply_types[each.name] for each in operations if not each.streams_events}
        | {"problem": Problem},
        "serialization",
    )
    assert body_schemas.keys().isdisjoint(reply_schemas)
    _adapt_dataclasses(reply_schemas, body_schemas)
    paths: Json = {}
    for each in operations:
        described = _operation(each, bodies.get(each.name), replies.get(each.name))
        paths.setdefault(each.path_format, {})[each.method.lower()] = described
    content = {problems.MEDIA_TYPE: {"schema": replies["problem"]}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Tenure", "version": version, "description": _INTRODUCTION},
        "tags": [{"name": tag} for tag in dict.fromkeys(each.tag for each in operations)],
        "security": [{"bearer": []}, {}],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "bearer": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "A token of the cluster's. An open cluster needs none.",
                }
            },
            "responses": {
                status.name: {"description": description, "content": content}
                for status, description in _errors().items()
            },
            "schemas": dict(sorted((body_schemas | reply_schemas).items())),
        },
    }


def _schemas(types: Json, mode: JsonSchemaMode) -> tuple[Json, Json]:
    """Return the schema of each type, and the named schemas that those refer to."""
    fields: Json = {name: (each, ...) for name, each in types.items()}
    schema = create_model("Types", __config__=REPLY, **fields).model_json_schema(
        ref_template="#/components/schemas/{model}", schema_generator=_Untitled, mode=mode
    )
    return schema["properties"], schema["$defs"]


def _adapt_dataclasses(replies: Json, bodies: Json) -> None:
    """Fit the client's dataclasses to JSON: describe every field, and write null for None."""
    namesakes = bodies["GroupSettings"]["properties"] | bodies["ShardOffset"]["properties"]
    known = _OF_CLIENT_FIELDS | {name: each["description"] for name, each in namesakes.items()}
    for schema in replies.values():
        for name, field in [("", schema), *schema.get("properties", {}).items()]:
            if description := field.get("description", known.get(name)):
                field["description"] = " ".join(description.replace("None", "null").split())
            if "default" in field:  # A reply always includes the field.
                del field["default"]
                schema.setdefault("required", []).append(name)


def _errors() -> dict[HTTPStatus, str]:
    reasons: dict[HTTPStatus, list[str]] = {}
    for reason, status in problems.STATUSES.items():
        reasons.setdefault(status, []).append(Refusal.Reason.Name(reason))
    described = {status: f"The reason is {' or '.join(each)}." for status, each in reasons.items()}
    described[HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE] = "The URL and headers are too long."
    described[HTTPStatus.INTERNAL_SERVER_ERROR] = "The gateway failed. The outcome is unknown."
    return dict(sorted((described | _OF_BODIES).items()))


def _operation(operation: Operation, body: Json | None, reply: Json | None) -> Json:
    summary, _, description = (inspect.getdoc(operation.endpoint) or "").partition("\n\n")
    statuses = [each for each in _errors() if body or each not in _OF_BODIES]
    described: Json = {
        "operationId": operation.name,
        "tags": [operation.tag],
        "summary": summary,
        "description": " ".join(description.split()) or f"{summary}.",
        "parameters": list(_parameters(operation)),
    }
    if operation.is_public:
        described["security"] = []
        statuses = [HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.SERVICE_UNAVAILABLE]
    if body:
        described["requestBody"] = {
            "required": bool(operation.body_type.__required_keys__),
            "content": {"application/json": {"schema": body}},
        }
    errors = {str(each.value): {"$ref": f"#/components/responses/{each.name}"} for each in statuses}
    return described | {"responses": _success(reply) | errors}


def _parameters(operation: Operation) -> Iterable[Json]:
    model = operation.parameters.model_json_schema(schema_generator=_Untitled)
    for name, schema in model["properties"].items():
        if schema.get("default", "") in ("", None):
            schema.pop("default", None)
        # A query cannot say null. It leaves the parameter out.
        if {"type": "null"} in schema.get("anyOf", ()):
            schema = schema.pop("anyOf")[0] | schema
        yield {
            "name": name,
            "in": "path" if name in operation.param_convertors else "query",
            "required": name in model.get("required", ()),
            "description": schema.pop("description"),
            "schema": schema,
        }
    if operation.streams_events:
        yield _LAST_EVENT_ID


def _success(reply: Json | None) -> Json:
    if reply is None:
        content = {"text/event-stream": {"schema": {"type": "string"}}}
        return {"200": {"description": "Events, without end.", "content": content}}
    if reply.get("type") == "null":
        return {"204": {"description": "Done."}}
    return {"200": {"description": "Done.", "content": {"application/json": {"schema": reply}}}}
