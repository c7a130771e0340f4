"""What a real browser does with markup, with another site's page, and with a revoked token."""

import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.web.jobs import MARKUP, kill, with_markup_everywhere


@pytest.fixture
def site(tmp_path):
    """Serve one page on another port of this machine. Returns its URL under a host name."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def serve(host, html):
            (tmp_path / "index.html").write_text(html)
            return f"http://{host}:{server.server_port}/"

        yield serve
        server.shutdown()


def test_markup_never_runs_even_without_the_csp(client, open_tab, gateway, stream):
    tab = open_tab(gateway, bypass_csp=True)
    for url in with_markup_everywhere(client, stream):
        tab.goto(url)
        assert tab.evaluate("window.ran") is None, url
        expect(tab.locator("main img, main script")).to_have_count(0)


def test_markup_stays_text_in_refreshes_dialogs_and_messages(client, open_tab, gateway, stream):
    client.declare_group(stream, "workers")
    tab = open_tab(gateway, bypass_csp=True)
    tab.goto(f"/groups/{stream}/workers?state=dead")
    kill(client, stream, [MARKUP])
    expect(tab.locator("#dead li")).to_contain_text(MARKUP)
    tab.locator("#dead li").get_by_role("link", name="Redrive", exact=True).click()
    expect(tab.get_by_role("dialog")).to_contain_text(MARKUP)
    tab.keyboard.press("Escape")
    tab.get_by_placeholder("Find by id").fill(MARKUP)
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("status")).to_contain_text("<img src=x")
    tab.get_by_role("link", name="Edit").click()
    tab.get_by_label("Max inflight").fill(MARKUP)
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("dialog").get_by_role("alert")).to_contain_text("<img src=x")
    assert tab.evaluate("window.ran") is None


def test_the_csp_stops_markup_that_did_get_in(browser, gateway):
    with browser.new_context() as profile:
        tab = profile.new_page()
        tab.goto(gateway.url)
        with tab.expect_console_message(lambda message: "inline event handler" in message.text):
            tab.evaluate("markup => document.body.insertAdjacentHTML('beforeend', markup)", MARKUP)
        assert tab.evaluate("window.ran") is None


def test_pages_fetch_nothing_from_elsewhere(tab, gateway):
    fetched = []
    tab.on("request", lambda request: fetched.append(request.url))
    for url in ("/", "/groups", "/streams", "/schedules", "/cluster"):
        tab.goto(url)
    assert len(fetched) > 6
    assert [url for url in fetched if not url.startswith(f"{gateway.url}/")] == []


@pytest.mark.parametrize("host", ["other.test", "127.0.0.1"])
def test_another_sites_page_can_do_nothing(client, tab, gateway, site, stream, host):
    """A page on another port of the same host gets the cookies sent, and can set them."""
    client.declare_group(stream, "workers")
    group, records = (
        f"{gateway.url}/groups/{stream}/workers",
        f"{gateway.url}/v1/streams/{stream}/records",
    )
    tab.goto(group)
    csrf = tab.locator("[name=csrf]").first.input_value()
    form = f'<form method=post action="{group}/pause"><input name=csrf value="{csrf}"><button>Go'
    tab.goto(site(host, f'<iframe src="{group}"></iframe>{form}'))
    assert stream not in tab.frames[1].content().replace(group, "")
    send = """([url, options]) => fetch(url, options).then(reply => reply.type, () => "refused")"""
    post = {"method": "POST", "body": '{"records": [{"text": "x"}]}'}
    assert tab.evaluate(send, [records, post | {"mode": "no-cors"}]) in ("opaque", "refused")
    as_json = post | {"headers": {"Content-Type": "application/json"}}
    assert tab.evaluate(send, [records, as_json]) == tab.evaluate(send, [group, {}]) == "refused"
    tab.get_by_role("button").click()
    expect(tab.locator("body")).to_contain_text("another site")
    assert not client.groups(stream)[0].paused
    assert client.ledger(stream, "workers").published == 0


def test_a_rebound_host_name_gets_nothing(tab, gateway):
    for path in ("/", "/v1/streams"):
        answer = tab.goto(gateway.url.replace("127.0.0.1", "rebound.test") + path)
        assert (answer.status, answer.json()["reason"]) == (403, "PERMISSION_DENIED")


def log_in(tab, token):
    tab.get_by_label("Token").fill(token)
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("button", name="Log out")).to_be_visible()


def test_a_live_page_goes_to_the_login_when_its_token_is_revoked(
    secured, secured_gateway, open_tab, stream
):
    token = secured.grant(stream, admin=[stream])
    with secured.client() as client:
        client.publish(stream, "private")
    tab = open_tab(secured_gateway)
    tab.goto(f"/streams/{stream}")
    log_in(tab, token)
    expect(tab.locator("#tail")).to_contain_text("private")
    assert tab.evaluate("document.cookie") == ""
    secured.revoke(stream, token)
    expect(tab.get_by_role("heading", name="Log in")).to_be_visible()
    assert "private" not in tab.content()


def test_a_link_from_another_site_needs_no_second_login(secured, secured_gateway, open_tab, site):
    tab = open_tab(secured_gateway)
    tab.goto("/")
    log_in(tab, secured.admin_token)
    tab.goto(site("chat.test", f'<a href="{secured_gateway.url}/cluster">Look</a>'))
    tab.get_by_role("link").click()
    expect(tab.get_by_role("heading", name="Node a")).to_be_visible()
    tab.get_by_role("button", name="Log out").click()
    expect(tab.get_by_role("heading", name="Log in")).to_be_visible()
