"""Markup, other sites' forms, and tokens that are missing, narrow or revoked, on every route."""

import re

import pytest

from tenure._web.dashboard.pages import ROUTES
from tests.waiting import until
from tests.web.dashboard.visitors import REFRESH, Visitor
from tests.web.jobs import MARKUP, kill, with_markup_everywhere

OPEN_PATHS = ("/login", "/logout", "/{path:outside_api}")
SECRET = "4111-1111"
FORM = {"payload": "x", "start": "new", "max_inflight": "1"}
FORM |= dict.fromkeys(("before", "died_by"), "2100-01-01T00:00Z")


def urls(method, stream, shard):
    """Every route but the login's, aimed at one job and its group."""
    values = {"stream": stream, "group": "workers", "shard": shard, "offset": 1}
    paths = [each.path for each in ROUTES if method in each.methods and each.path not in OPEN_PATHS]
    filled = (
        re.sub(r"\{(\w+)[^}]*\}", lambda match: str(values[match[1]]), each) for each in paths
    )
    return [f"{each}?all=1&id={SECRET[:4]}&state=dead" for each in filled]


def with_secrets(client, stream):
    """Make a group that every action would change. Returns its shard."""
    [receipt] = kill(client, stream, [SECRET], id=SECRET[:4])
    client.publish(stream, SECRET, key=SECRET, delay=3600)
    client.pause(stream, "workers")
    return receipt.shard


def state_of(client, stream):
    return client.groups(stream), client.ledger(stream, "workers")


def test_markup_in_any_field_makes_no_element(client, visitor, stream):
    for url in with_markup_everywhere(client, stream):
        page = visitor.whole(url)
        assert "onerror=" in page.text + "".join(page.values("input", "value")), url
        assert all(each.startswith("/static/") for each in page.values("img", "src")), url
        assert all("src" in attributes for tag, attributes in page.elements if tag == "script"), url
        names = {name for _, attributes in page.elements for name in attributes}
        assert not [name for name in names if name.startswith("on") or name == "style"], url
        assert all(each.startswith(("/", "#")) for each in page.values("a", "href")), url


def test_a_key_or_a_reason_cannot_pass_for_another(client, visitor, stream):
    [receipt] = kill(client, stream, ["ok\u202e\x1b"], key="ok\u202e\x1b")
    for url in ("?state=dead", f"/jobs/{receipt.shard}/0"):
        source = visitor.whole(f"/groups/{stream}/workers{url}").source
        assert "<code>ok\\u202e\\x1b</code>" in source
        assert "\u202e" not in source


def test_a_cookie_cannot_add_markup(gateway):
    cookies = {"Cookie": 'tenure_theme="><script>; tenure_csrf=\'"><script>'}
    assert "><script>" not in gateway.http.get("/publish", headers=cookies).text


@pytest.mark.parametrize("csrf", [None, "", "guess", "\u00e9"])
@pytest.mark.parametrize("has_cookie", [True, False])
def test_no_form_acts_without_its_csrf_token(client, visitor, stream, csrf, has_cookie):
    shard = with_secrets(client, stream)
    before = state_of(client, stream)
    fields = FORM | {"stream": stream} | ({} if csrf is None else {"csrf": csrf})
    for url in [*urls("POST", stream, shard), "/login", "/logout"]:
        visitor.http.cookies.clear()
        if has_cookie:
            visitor.open("/login")
        assert visitor.http.post(url, data=fields).status_code == 403, url
    assert state_of(client, stream) == before


def test_no_get_changes_anything(client, visitor, stream):
    shard = with_secrets(client, stream)
    before = state_of(client, stream), client.streams()
    for url in [*urls("GET", stream, shard), *urls("GET", "absent", shard)]:
        assert visitor.whole(url).status in (200, 404), url
    assert (state_of(client, stream), client.streams()) == before


def test_a_malformed_or_oversized_form_is_refused(client, visitor, stream):
    shard = with_secrets(client, stream)
    visitor.open("/login")
    csrf = f"csrf={visitor.http.cookies['tenure_csrf']}&".encode()
    for url in urls("POST", stream, shard):
        assert visitor.http.post(url, content=csrf + b"x" * 2**20).status_code == 413
        garbage = b"".join(b"%s=\xff%%ff%%00%%&" % name.encode() for name in [*FORM, "stream"])
        answer = visitor.http.post(url, content=csrf + garbage, follow_redirects=False)
        assert answer.status_code < 500, url


def test_the_login_keeps_the_token_from_scripts_and_other_sites(secured, secured_gateway):
    visitor = Visitor.of(secured_gateway)
    login = visitor.open("/groups?only=dead")
    assert login.url.path == "/login"
    assert visitor.answer(login, token="tenure_wrong").status == 401
    assert "tenure_token" not in visitor.http.cookies
    fields = login.fields() | {"token": f" {secured.admin_token}\n"}
    answer = visitor.http.post(login.url, data=fields, follow_redirects=False)
    assert answer.headers["location"] == "/groups?only=dead"
    flags = set(answer.headers["set-cookie"].lower().split("; "))
    assert {"httponly", "samesite=strict"} <= flags
    assert secured.admin_token not in visitor.whole("/").source
    assert visitor.http.get("/v1/status").status_code == 401
    assert visitor.post("/logout").url.path == "/login"


def test_behind_a_balancer_with_tls_the_cookie_is_secure(secured, secured_gateway):
    visitor = Visitor.of(secured_gateway)
    fields = visitor.open("/login").fields() | {"token": secured.admin_token}
    origin = {"Origin": secured_gateway.url.replace("http:", "https:")}
    answer = visitor.http.post("/login", data=fields, headers=origin, follow_redirects=False)
    assert "secure" in answer.headers["set-cookie"].lower().split("; ")


@pytest.mark.parametrize(
    "elsewhere",
    ["//example.com", "/\\example.com", "https://example.com", "/\t/example.com", MARKUP],
)
def test_the_login_leads_to_no_other_site(secured, secured_gateway, elsewhere):
    visitor = Visitor.of(secured_gateway)
    login = visitor.open("/login", params={"next": elsewhere})
    assert login.values("form", "data-next-page") == ["/"]
    fields = login.fields() | {"token": secured.admin_token}
    assert (
        visitor.http.post(login.url, data=fields, follow_redirects=False).headers["location"] == "/"
    )


@pytest.fixture
def guarded(secured, secured_gateway, stream):
    """A stream with secrets, all of whose pages an admin has just opened."""
    with secured.client() as client:
        shard = with_secrets(client, stream)
        client.declare_schedule(stream, stream, every=3600, payload=SECRET)
        admin = Visitor.of(secured_gateway).log_in(secured.admin_token)
        assert sum(SECRET in admin.whole(url).text for url in urls("GET", stream, shard)) >= 5
        before = state_of(client, stream)
        yield shard
        assert state_of(client, stream) == before


def assert_locked_out(visitor, stream, shard):
    for url in urls("GET", stream, shard):
        assert visitor.open(url).url.path == "/login", url
        assert visitor.open(url, headers=REFRESH).status == 401, url
    for url in urls("POST", stream, shard):
        assert visitor.post(url, stream=stream, **FORM).url.path == "/login", url


@pytest.mark.parametrize("token", [None, "x" * 2000])
def test_without_a_token_every_route_leads_to_the_login(secured_gateway, stream, guarded, token):
    visitor = Visitor.of(secured_gateway)
    if token:
        visitor.http.cookies["tenure_token"] = token
    assert_locked_out(visitor, stream, guarded)


def test_a_revoked_token_loses_every_page_that_it_had_open(
    secured, secured_gateway, stream, guarded
):
    token = secured.grant(stream, admin=["*"])
    visitor = Visitor.of(secured_gateway).log_in(token)
    for url in urls("GET", stream, guarded):
        assert visitor.whole(url).status == 200
    secured.revoke(stream, token)
    assert visitor.whole("/publish").url.path == "/login"  # It reads nothing that could be refused.
    assert_locked_out(visitor, stream, guarded)


def test_a_token_for_other_streams_sees_and_does_nothing(secured, secured_gateway, stream, guarded):
    visitor = Visitor.of(secured_gateway).log_in(secured.grant(stream, admin=["other"]))
    for url in urls("GET", stream, guarded):
        for page in (visitor.open(url, headers=REFRESH), visitor.whole(url)):
            assert SECRET not in page.source, url
            assert page.status in (403, 503) if stream in url else stream not in page.source, url
    for url in urls("POST", stream, guarded):
        assert visitor.post(url, stream=stream, **FORM).status == 403, url


def test_a_publisher_sees_the_counts_and_none_of_the_jobs(
    secured, secured_gateway, stream, guarded
):
    visitor = Visitor.of(secured_gateway).log_in(secured.grant(stream, publish=[stream]))
    for url in urls("GET", stream, guarded):
        assert SECRET not in visitor.whole(url).source or url.startswith("/schedules"), url
    page = visitor.whole(f"/groups/{stream}/workers")
    assert "Dead 1" in page.text
    assert "lacks consume" in page.text
    for url in urls("POST", stream, guarded):
        assert url.startswith("/publish") or visitor.post(url, **FORM).status == 403, url


def test_a_token_that_is_narrowed_loses_what_it_had_open(secured, secured_gateway, stream, guarded):
    visitor = Visitor.of(secured_gateway).log_in(secured.grant(stream, admin=[stream]))
    pages = urls("GET", stream, guarded)
    assert sum(SECRET in visitor.whole(url).text for url in pages) >= 5
    secured.edit_tokens(rf'= \["{stream}"\]', '= ["other"]')
    for url in pages:
        until(lambda url=url: SECRET not in visitor.open(url, headers=REFRESH).source)
    until(lambda: stream not in visitor.open("/groups", headers=REFRESH).source)
