"""A web page elsewhere cannot use the gateway, and no body above the limit gets through."""

import json

import pytest

from tenure_proto.units import MIB
from tests.web import wire
from tests.web.gateways import gateway_to
from tests.web.wire import Wire

RECORDS = {"records": [{"text": "x"}]}
MAX_BODY_BYTES = 1000


@pytest.fixture(scope="module")
def gateway(node):
    options = "--allow-host=Queue.Test", "--allow-host=second", f"--max-body={MAX_BODY_BYTES}"
    with gateway_to(node.address, *options) as gateway:
        yield gateway


@pytest.fixture
def path(stream):
    return f"/v1/streams/{stream}/records"


@pytest.fixture
def nothing_is_stored(client, stream):
    yield
    assert client.publish(stream, b"first").offset == 0


def problem(reply):
    assert reply.headers["content-type"] == "application/problem+json"
    return reply.status_code, reply.json()["reason"]


@pytest.mark.parametrize(
    "host",
    [
        *("evil.test", "evil.test:7480", "localhost.evil.test", "127.0.0.1.evil.test"),
        *("sub.queue.test", "localhost@evil.test", "localhost:80@evil.test", ""),
    ],
)
def test_a_rebound_host_name_is_refused(http, path, host, nothing_is_stored):
    # To the browser, such a page is of the gateway's own site.
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    assert problem(http.post(path, json=RECORDS, headers=headers)) == (403, "PERMISSION_DENIED")
    for page in ("/", "/openapi.json", "/static/any.css"):
        assert problem(http.get(page, headers=headers)) == (403, "PERMISSION_DENIED")


@pytest.mark.parametrize(
    "host", ["localhost:1", "LOCALHOST", "[::1]:7480", "10.1.2.3", "queue.TEST:443", "second"]
)
def test_addresses_localhost_and_allowed_names_are_served(http, path, host):
    headers = {"Host": host, "Origin": f"https://{host}"}
    assert http.post(path, json=RECORDS, headers=headers).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://evil.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://127.0.0.1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},  # As from another port of localhost.
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
    ],
    ids=str,
)
def test_another_site_is_refused(http, path, headers, nothing_is_stored):
    replies = [
        http.post(path, json=RECORDS, headers=headers),
        http.post("/", data={"a": "form"}, headers=headers | {"Sec-Fetch-Dest": "document"}),
        http.delete(path, headers=headers),
        http.get("/openapi.json", headers=headers),
    ]
    assert {*map(problem, replies)} == {(403, "PERMISSION_DENIED")}


def test_another_site_may_link_to_a_page_but_not_to_the_api(http):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert http.get("/healthz", headers=link).status_code == 200
    for path in ("/v1/streams/s/events", "/%761/streams/s/events"):
        assert problem(http.get(path, headers=link)) == (403, "PERMISSION_DENIED")


@pytest.mark.parametrize("site", ["same-origin", "none"])
def test_its_own_pages_are_served(http, path, site):
    assert http.post(path, json=RECORDS, headers={"Sec-Fetch-Site": site}).status_code == 200


@pytest.mark.parametrize(
    "media_type",
    [
        *("text/plain", "application/x-www-form-urlencoded", "multipart/form-data; boundary=x"),
        *("text/plain; application/json", None),
    ],
)
def test_what_a_form_can_send_is_refused(http, path, media_type, nothing_is_stored):
    headers = {"Content-Type": media_type} if media_type else {}
    reply = http.post(path, content=json.dumps(RECORDS), headers=headers)
    assert problem(reply) == (415, "INVALID_ARGUMENT")


def test_every_reply_has_the_strict_headers_and_none_for_cors(gateway, http, path):
    preflight = {"Access-Control-Request-Method": "POST"}
    replies = [
        http.post(path, json=RECORDS, headers={"Origin": gateway.url}),
        http.options(path, headers=preflight | {"Origin": gateway.url}),
        http.options(path, headers=preflight | {"Origin": "https://evil.test"}),
        http.get("/no/such/page"),
        http.get("/", headers={"Long": "x" * MIB}),
    ]
    assert [reply.status_code for reply in replies] == [200, 405, 403, 404, 431]
    for headers in (reply.headers for reply in replies):
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert headers["x-content-type-options"] == "nosniff"
        assert headers["referrer-policy"] == "same-origin"
        assert headers["cache-control"] == "no-store"
        assert [name for name in headers if name.startswith(("access-control", "server"))] == []


def test_a_body_may_have_the_limit_and_no_more(http, path):
    def publish(size):
        body = json.dumps(RECORDS).ljust(size)
        return http.post(path, content=body, headers={"Content-Type": "application/json"})

    assert publish(MAX_BODY_BYTES).status_code == 200
    assert problem(publish(MAX_BODY_BYTES + 1)) == (413, "TOO_LARGE")


def test_a_declared_size_is_refused_before_the_body_is_asked_for(gateway, path):
    with Wire(gateway, wire.head(path, "Expect: 100-continue", length=2**40)) as caller:
        assert caller.socket.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize("connection", ["close", "keep-alive"])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_caller_who_sends_it_all_before_reading_gets_the_413(
    gateway, path, connection, is_chunked, nothing_is_stored
):
    body = json.dumps(RECORDS).encode().ljust(32 * MIB)
    head = wire.head(path, f"Connection: {connection}", length=None if is_chunked else len(body))
    sent = wire.chunk(body) + wire.chunk(b"") if is_chunked else body
    with Wire(gateway, head + sent) as caller:
        assert caller.problem() == (413, "TOO_LARGE")


def test_a_body_that_is_cut_short_is_not_acted_on(gateway, http, path, nothing_is_stored):
    body = json.dumps(RECORDS).encode()
    with Wire(gateway, wire.head(path, length=len(body) + 1) + body):
        assert http.get("/healthz").is_success
    assert http.get("/healthz").is_success
