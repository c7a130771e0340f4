"""What the gateway and the metrics must do in both forms of the compose cluster."""

import os
import re
import secrets

import httpx

from tests.waiting import PATIENCE


def host_gateway(scheme: str, **options) -> httpx.Client:
    url = f"{scheme}://127.0.0.1:{os.environ['TENURE_PORT_WEB']}"
    return httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False, **options)


def assert_it_serves(compose, http: httpx.Client) -> None:
    stream = f"/v1/streams/http-{secrets.token_hex(4)}"
    http.post(f"{stream}/records", json={"records": [{"text": "a job"}]}).raise_for_status()
    polled = http.post(f"{stream}/groups/workers/poll", json={"wait": 10}).raise_for_status()
    assert [message["text"] for message in polled.json()["messages"]] == ["a job"]

    page = http.get("/", follow_redirects=True).raise_for_status()
    assert page.headers["content-type"].startswith("text/html")
    [stylesheet, *_] = re.findall(r'href="(/static/[^"]+\.css[^"]*)"', page.text)
    http.get(stylesheet).raise_for_status()
    assert f"the dashboard is at {http.base_url}" in compose.get_logs("web")[0]


def assert_the_metrics_answer() -> None:
    for node in "ABC":
        url = f"http://127.0.0.1:{os.environ[f'TENURE_PORT_METRICS_{node}']}/metrics"
        assert "\ntenure_rules " in httpx.get(url, trust_env=False).text


def assert_only_loopback_is_published(compose) -> None:
    ports = [port for each in compose.get_containers() for port in each.Publishers]
    assert [port.URL for port in ports if port.PublishedPort] == ["127.0.0.1"] * 7
