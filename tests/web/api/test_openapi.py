"""The description: it covers the client, says what it should, and is true of a real gateway."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tenure
from tests.web.api.calls import ok, poll, publish, settle, settlement
from tests.web.api.routes import DOCUMENT, ROUTES

SCHEMAS = DOCUMENT["components"]["schemas"]
OPERATIONS = {route.name: route.described for route in ROUTES}
RENAMED = {
    "publish_many": "publish",
    "consume": "poll",
    "complete_many": "settle",
    "ledger": "get_group",
    **{name: f"list_{name}" for name in ("streams", "groups", "ledgers", "consumers", "schedules")},
    "dead_letters": "list_dead_letters",
}
"""The operation for each method of the client whose name it does not have."""
WITHOUT_A_ROUTE = {
    "close",
    "add_node",
    "update_node",
    "remove_node",
    "update_cluster",
    "cancel_moves",
}
"""The gateway does not change the cluster's nodes and shards."""
IN_ANOTHER_FORM = {
    "name": "stream",
    "payload": "text",
    "items": "records",
    "messages": "settlements",
    "job": "offset",
    "receipt": "offset",
    "prefetch": "limit",
    "max_hold": "lease",
}


def public_methods(cls):
    members = inspect.getmembers(cls, inspect.isfunction)
    return {name: method for name, method in members if not name.startswith("_")}


def arguments_of(method):
    """Every HTTP request is confirmed."""
    return set(inspect.signature(method).parameters) - {"self", "confirm"}


def fields_in(schema):
    if isinstance(schema, list):
        return {name for each in schema for name in fields_in(each)}
    if not isinstance(schema, dict):
        return set()
    referred = SCHEMAS.get(schema.get("$ref", "").rpartition("/")[2])
    return {*schema.get("properties", ()), *fields_in([*schema.values(), referred])}


@pytest.mark.parametrize(
    "name", sorted(public_methods(tenure.AsyncClient).keys() - WITHOUT_A_ROUTE)
)
def test_each_method_of_the_client_has_a_route_with_all_its_arguments(name):
    operation = OPERATIONS[RENAMED.get(name, name)]

    taken = {each["name"] for each in operation["parameters"]}
    taken |= fields_in(operation.get("requestBody"))

    missing = arguments_of(getattr(tenure.AsyncClient, name)) - taken
    assert {IN_ANOTHER_FORM.get(each, each) for each in missing} <= taken


def test_each_method_of_a_message_is_a_verb_with_all_its_arguments():
    bodies = [
        each["properties"] for each in SCHEMAS.values() if "verb" in each.get("properties", ())
    ]
    verbs = {fields["verb"]["const"]: {*fields, "timeout"} for fields in bodies}
    methods = public_methods(tenure.Message)

    assert methods.keys() - {"json"} == verbs.keys()
    assert [verb for verb, fields in verbs.items() if arguments_of(methods[verb]) - fields] == []


@pytest.mark.parametrize(
    ("cls", "schema", "elsewhere"),
    [
        (tenure.Message, "Message", {"stream", "payload"}),
        (tenure.StreamInfo, "Stream", set()),
        (tenure.Schedule, "Schedule", {"payload"}),
    ],
)
def test_a_reply_has_every_attribute_that_the_client_gives(cls, schema, elsewhere):
    attributes = {name for name in dir(cls) if not name.startswith("_")} - public_methods(
        cls
    ).keys()

    assert attributes - SCHEMAS[schema]["properties"].keys() == elsewhere


def test_the_gateway_serves_the_description(http):
    served = ok(http.get("/openapi.json"))

    assert served | {"info": None} == DOCUMENT | {"info": None}
    assert served["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"


def test_every_operation_and_field_is_described():
    assert len(OPERATIONS) == len(ROUTES)
    for name, operation in OPERATIONS.items():
        assert 0 < len(operation["summary"]) < 70, name
        assert (
            {"400", "503"} <= operation["responses"].keys() - {"422"} == {*operation["responses"]}
        )
    for name, schema in SCHEMAS.items():
        for field, described in [("", schema), *schema.get("properties", {}).items()]:
            assert described.keys() & {"description", "$ref", "const"}, (name, field)


CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "response_headers_conformance",
    "negative_data_rejection",
    "unsupported_method",
]
"""Not `positive_data_acceptance`: a schema cannot say which tokens or cron lines are good."""


def test_schemathesis_finds_no_fault(gateway, client, tmp_path):
    http = gateway.http
    records = [{"json": number, "id": str(number)} for number in range(500)]
    shard = publish(http, "existing", {"base64": "/w=="}, *records)[0]["shard"]
    done, dead, held = poll(http, "existing", limit=3, lease=600)
    settle(http, settlement(done, result={"text": "done"}), settlement(dead, "fail"))
    client.declare_schedule("existing", "existing", every=3600)
    for name in ("changed", "doomed", "doomed-group"):
        client.declare_group(name, "workers")
    client.pause("changed", "workers")
    client.declare_schedule("doomed", "existing", every=3600)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{gateway.url}/openapi.json"]
    command += ["--checks", ",".join(CHECKS), "--phases", "coverage,fuzzing", "--seed", "1"]
    command += ["--max-examples", "5", "--generation-database", "none"]
    command += ["--exclude-operation-id", "subscribe"]  # Its reply has no end.
    (tmp_path / "schemathesis.toml").write_text(
        "checks.negative_data_rejection.expected-statuses = [400, 404, 405, 413, 415]\n"
        'phases.coverage.unexpected-methods = ["PATCH"]'
    )
    environment = os.environ | {
        "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("schemathesis_hooks.py")),
        "EXISTING_SHARD": str(shard),
        "EXISTING_TOKEN": held["token"],
    }

    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr
    assert set((tmp_path / "succeeded").read_text().split()) == OPERATIONS.keys() - {"subscribe"}
