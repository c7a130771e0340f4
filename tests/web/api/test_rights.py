"""Every route of the description, with no token, an unknown, a narrow and a revoked one."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

import tenure
from tenure._core import commands
from tenure._io.channels import DROPPED
from tests.waiting import PATIENCE, until
from tests.web.api.calls import events, group_of, ok, problem, settlement
from tests.web.api.routes import ROUTES

ALLOWED_BY = {
    "no token": {"check_health", "check_readiness"},
    "any token": {"status", "list_streams", "list_ledgers", "list_schedules"},
    "either": {"get_stream", "list_groups", "get_group", "get_schedule"},
    "publish": {"publish", "declare_stream", "declare_schedule", "delete_schedule"},
    "consume": {
        *("poll", "settle", "read", "replay", "subscribe", "declare_group", "list_consumers"),
        *("peek", "find", "locate", "cancel", "reschedule", "result"),
        *("list_dead_letters", "dead_summary"),
    },
    "admin": {
        *("update_stream", "delete_stream", "update_group", "delete_group"),
        *("pause", "resume", "seek", "purge", "redrive_dead", "discard_dead"),
    },
}
GUARDED = [route for route in ROUTES if route.name not in ALLOWED_BY["no token"]]
SECRET = "secret"
_numbers = itertools.count()


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


@pytest.fixture(scope="module")
def admin(secured):
    with secured.client() as client:
        yield client


@pytest.fixture
def http(secured_gateway):
    return secured_gateway.http


@pytest.fixture
def send(http, admin, secured):
    """Make a route's request about a stream that has a job that was leased, and a schedule."""
    stream = f"{SECRET}-{next(_numbers)}"
    shard = admin.publish(stream, b"", id="an id").shard
    admin.declare_schedule(stream, stream, every=3600)
    polled = http.post(f"{group_of(stream)}/poll", json={}, headers=bearer(secured.admin_token))
    lease_token = ok(polled)["messages"][0]["token"]
    release = {"settlements": [{"token": lease_token, "verb": "release", "delay": 600}]}
    ok(http.post("/v1/settlements", json=release, headers=bearer(secured.admin_token)))

    def send(route, token, shard=shard, **options):
        return route.request(
            http, stream, shard, lease_token, **{"headers": bearer(token)} | options
        )

    return send


def test_the_table_has_every_route_once():
    assert sorted(itertools.chain(*ALLOWED_BY.values())) == sorted(each.name for each in ROUTES)


@pytest.mark.parametrize(
    "token", ["", "tenure_unknown", "x" * 2000], ids=["none", "unknown", "long"]
)
def test_without_a_known_token_only_the_health_checks_answer(send, token):
    replies = {route.name: send(route, token) for route in ROUTES}

    for name in ALLOWED_BY["no token"]:
        assert ok(replies.pop(name)) == {"status": "ok"}
    for reply in replies.values():
        problem(reply, 401, "UNAUTHENTICATED")
        assert reply.headers["www-authenticate"] == "Bearer"


def test_a_token_counts_only_in_the_authorization_header(http, secured):
    token = secured.admin_token
    cookies = "; ".join(f"{name}={token}" for name in ("token", "tenure", "tenure_token"))

    for headers in ({"Cookie": cookies}, {"Authorization": f"Basic {token}"}):
        problem(http.get("/v1/status", headers=headers), 401, "UNAUTHENTICATED")
    problem(http.get("/v1/status", params={"access_token": token}), 400, "INVALID_ARGUMENT")
    ok(http.get("/v1/status", headers={"Authorization": f"bearer {token}"}))


@pytest.mark.parametrize("right", ["publish", "consume"])
def test_a_narrow_token_can_use_just_the_routes_of_its_right(secured, send, right):
    token = secured.grant(f"only-{right}", **{right: [f"{SECRET}-*"]})

    statuses = {route.name: send(route, token).status_code for route in GUARDED}

    allowed = ALLOWED_BY["any token"] | ALLOWED_BY["either"] | ALLOWED_BY[right]
    assert {name for name, status in statuses.items() if status in (200, 204)} == allowed
    assert {statuses[name] for name in statuses.keys() - allowed} == {403}


@pytest.mark.parametrize(("right", "status"), [("publish", 200), ("consume", 403)])
def test_a_repeated_publish_needs_just_the_right_to_publish(http, secured, right, status):
    token = secured.grant(f"repeat-{right}", **{right: ["repeated"]})
    body = {"records": [{"text": "", "id": "a"}], "first_sent": 1}

    reply = http.post("/v1/streams/repeated/records", json=body, headers=bearer(token))

    assert reply.status_code == status


def test_a_token_for_another_stream_learns_nothing_that_the_admin_has_just_seen(secured, send):
    token = secured.grant("elsewhere", admin=["other"])
    for route in GUARDED:
        if route.method == "GET":
            assert send(route, secured.admin_token).status_code == 200

        reply = send(route, token)

        if route.name in ALLOWED_BY["any token"]:
            assert SECRET not in str(ok(reply))
        elif route.name == "get_schedule":
            problem(reply, 404, "NOT_FOUND")
        else:
            problem(reply, 403, "PERMISSION_DENIED")


def test_a_token_that_may_not_read_is_not_kept_waiting_for_a_stream(secured, http):
    token = secured.grant("writer", publish=["unmade"])

    with http.stream("GET", "/v1/streams/unmade/events", headers=bearer(token)) as reply:
        assert reply.status_code == 403


def test_a_revoked_token_gets_nothing_from_its_clients_caches(secured, http, send):
    token = secured.grant("revoked", admin=["*"])
    for route in GUARDED:
        if route.method != "DELETE" and route.name != "seek":
            assert send(route, token).status_code == 200
    # This keeps the token's client in use, or the first refusal would drop it with its caches.
    flood = {"records": [{"text": "x" * 2**20}] * 8}
    for _ in range(3):
        ok(http.post("/v1/streams/flood/records", json=flood, headers=bearer(token)))
    with events(http, "flood", headers=bearer(token), start="beginning"):
        secured.revoke("revoked", token)

        with ThreadPoolExecutor(len(GUARDED)) as threads:
            replies = [threads.submit(send, route, token) for route in GUARDED]
            replies += [threads.submit(send, route, token, shard=99) for route in GUARDED]

    for reply in replies:
        problem(reply.result(), 401, "UNAUTHENTICATED")


def test_requests_that_wait_end_when_their_token_is_revoked(secured, http, admin, stream):
    token = secured.grant("waiting", consume=["*"])
    headers, group = bearer(token), group_of(stream)
    shard = admin.publish(stream, b"", delay=600).shard
    admin.declare_group(stream, "workers")
    with (
        ThreadPoolExecutor() as threads,
        events(http, stream, headers=headers) as followed,
        events(http, "unmade", headers=headers) as awaited,
    ):
        result = threads.submit(http.get, f"{group}/jobs/{shard}/0/result?wait=25", headers=headers)
        polled = threads.submit(http.post, f"{group}/poll", json={"wait": 25}, headers=headers)
        until(lambda: admin.consumers(stream, "workers"))

        secured.revoke("waiting", token)

        reasons = [each.result().json()["reason"] for each in (result, polled)]
        for _, last in (followed, awaited):
            assert last["event"] == "problem"
            reasons.append(last["data"]["reason"])
    assert set(reasons) <= {"UNAUTHENTICATED", "PERMISSION_DENIED"}


def test_a_hand_on_without_the_right_leaves_its_message_unsettled(secured, http, admin, stream):
    headers = bearer(secured.grant("consumer", consume=[stream]))
    admin.publish(stream, b"")
    admin.declare_stream(forbidden := f"{stream}.next")
    [message] = ok(http.post(f"{group_of(stream)}/poll", json={}, headers=headers))["messages"]

    def settle(**fields):
        body = {"settlements": [settlement(message, **fields)]}
        return http.post("/v1/settlements", json=body, headers=headers)

    problem(settle(publish={forbidden: [{"text": ""}]}), 403, "PERMISSION_DENIED")
    assert ok(settle()) == {"results": [{"status": "settled"}]}
    assert list(admin.replay(forbidden)) == []


def async_client(secured, token):
    ca = secured.files / "common/ca.pem"
    return tenure.AsyncClient(secured.nodes.address, tls_ca=ca, token=token, timeout=PATIENCE)


async def test_a_change_whose_answer_was_lost_is_not_then_called_denied(secured, admin, stream):
    token = secured.grant("unanswered", admin=[stream])
    async with async_client(secured, token) as client:
        await client.declare_stream(stream)
        transport = client._driver()
        call = transport.call

        def call_and_lose_the_answer(address, rpc, request, done):
            def answered(reply):
                if rpc.changes and isinstance(reply, rpc.reply):
                    secured.revoke("unanswered", token)
                    reply = DROPPED
                done(reply)

            return call(address, rpc, request, answered)

        transport.call = call_and_lose_the_answer
        with pytest.raises(tenure.OutcomeUnknown):
            await client.update_stream(stream, max_age=77)

    assert admin.declare_stream(stream).max_age == 77


async def test_a_purge_that_loses_its_right_midway_is_not_called_denied(
    secured, admin, stream, monkeypatch
):
    token = secured.grant("midway", admin=[stream])
    admin.declare_stream(stream, shards=2)
    admin.declare_group(stream, "workers")
    admin.publish_many(stream, [b"", b""])
    run = commands.run

    async def run_and_revoke(*arguments):
        outcome = await run(*arguments)
        secured.revoke("midway", token)
        return outcome

    monkeypatch.setattr(commands, "run", run_and_revoke)
    async with async_client(secured, token) as client:
        with pytest.raises(tenure.OutcomeUnknown):
            await client.purge(stream, "workers")

    assert admin.ledger(stream, "workers").ready == 1
