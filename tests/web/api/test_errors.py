"""Bad requests, on every route: each gets a problem that names its cause."""

import logging

import pytest

from tenure._api.async_client import AsyncClient
from tests.web.api.calls import JSON, group_of, problem
from tests.web.api.routes import ROUTES

MALFORMED = {
    "cut short": b'{"records": [',
    "two values": b"{} {}",
    "a list": b"[]",
    "null": b"null",
    "not UTF-8": b'{"\xff": 1}',
    "UTF-16": "{}".encode("utf-16"),
    "deep": b'{"a":' * 100_000 + b"1" + b"}" * 100_000,
    "a lone surrogate": b'{"\\ud800": 1}',
    "a long name": b'{"' + b"x" * 100_000 + b'": 1}',
}


def names_of(route):
    return route.name


@pytest.mark.parametrize("route", [each for each in ROUTES if each.takes_body], ids=names_of)
def test_a_malformed_body_or_an_unknown_field_is_refused(http, route):
    for what, body in MALFORMED.items():
        reply = http.request(route.method, route.url("a"), content=body, headers=JSON)

        assert len(problem(reply, 400, "INVALID_ARGUMENT")["detail"]) < 500, what
    reply = route.request(http, "a", json={"surprise": 1})
    assert "'surprise' is unknown" in problem(reply, 400, "INVALID_ARGUMENT")["detail"]


@pytest.mark.parametrize("route", ROUTES, ids=names_of)
def test_a_bad_parameter_is_refused_by_name(http, route):
    for query in ("surprise=1", "timeout=301", "timeout=nan", "timeout=1&timeout=2"):
        reply = route.request(http, "a", params=query)

        assert query.split("=")[0] in problem(reply, 400, "INVALID_ARGUMENT")["detail"]


@pytest.mark.parametrize("route", [each for each in ROUTES if "{" in each.path], ids=names_of)
def test_a_bad_name_is_refused(http, route):
    for name in ("%3Cb%3E", "%0D%0Aa", "%FF", "~", "x" * 201):
        assert "name" in problem(route.request(http, name), 400, "INVALID_ARGUMENT")["detail"]


@pytest.mark.parametrize(
    "value", ["NaN", "-Infinity", "1e999", "9" * 5000, '"\\udc00"', "[" * 500 + "]" * 500]
)
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("records", '{"records": [{"json": %s}]}'),
        ("records", '{"records": [{"text": "", "delay": %s}]}'),
        ("records", '{"records": [{"text": "", "expires": %s}]}'),
        ("groups/workers/poll", '{"wait": %s}'),
        ("groups/workers/seek", '{"start": {"0": %s}}'),
    ],
    ids=["json", "delay", "expires", "wait", "start"],
)
def test_a_value_that_json_should_not_have_is_refused(http, path, body, value):
    reply = http.post(f"/v1/streams/a/{path}", content=body % value, headers=JSON)

    problem(reply, 400, "INVALID_ARGUMENT")


def test_too_many_items_or_mistakes_get_a_short_answer(http):
    many = http.post("/v1/streams/a/records", json={"records": [{"text": ""}] * 4097})
    wrong = http.post("/v1/streams/a/records", json=dict.fromkeys(range(20_000)))
    verb = http.post("/v1/settlements", json={"settlements": [{"verb": "x" * 10_000}]})

    assert "4096" in problem(many, 413, "TOO_LARGE")["detail"]
    assert problem(wrong, 400, "INVALID_ARGUMENT")["detail"] == "20,001 fields are unknown or wrong"
    assert len(problem(verb, 400, "INVALID_ARGUMENT")["detail"]) < 200


@pytest.mark.parametrize("rate", [20, None, False])
def test_a_rate_without_its_unit_is_told_the_form(http, rate):
    reply = http.put(group_of("a"), json={"rate": rate})

    assert problem(reply, 400, "INVALID_ARGUMENT")["detail"].startswith(
        "field 'rate': must be like"
    )


def test_a_query_that_is_not_utf8_is_refused(http):
    problem(http.get(f"{group_of('a')}/jobs?key=%FF"), 400, "INVALID_ARGUMENT")


def test_an_encoded_slash_does_not_lead_to_another_route(http, client, stream):
    client.declare_group(stream, "workers")

    problem(http.delete(f"/v1/streams/{stream}%2Fgroups%2Fworkers"), 400, "INVALID_ARGUMENT")
    assert client.groups(stream)


@pytest.mark.parametrize("path", ["/v1", "/v1/", "/v1/streams/", "/v1/a%0Ab", "/v1/streams/a/b"])
def test_an_unknown_route_is_a_problem(http, path):
    assert "/openapi.json" in problem(http.get(path), 404, "NOT_FOUND")["detail"]


@pytest.mark.parametrize(
    ("path", "allowed"),
    [("/v1/streams/a", "GET, PUT, PATCH, DELETE"), ("/healthz", "GET"), ("/openapi.json", "GET")],
)
def test_a_wrong_method_is_a_problem_that_lists_the_right_ones(http, path, allowed):
    reply = http.post(path, json={})

    problem(reply, 405, "INVALID_ARGUMENT")
    assert reply.headers["allow"] == allowed


async def test_a_crash_is_logged_and_counts_as_an_unknown_outcome(inside, monkeypatch, caplog):
    monkeypatch.setattr(AsyncClient, "pause", lambda *given, **options: {}["a secret"])

    with caplog.at_level(logging.ERROR):
        status, body = await inside.request("POST", f"{group_of('a')}/pause").reply()

    assert (status, body["reason"]) == (500, "OUTCOME_UNKNOWN")
    assert "a secret" in caplog.text
    assert "a secret" not in str(body)
