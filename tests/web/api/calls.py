"""Requests that many tests make, and the checks on their replies."""

import contextlib
import json
import socket
from urllib.parse import urlsplit

from tests.waiting import PATIENCE

JSON = {"Content-Type": "application/json"}


def ok(response):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "application/json"
    return response.json()


def problem(response, status, reason):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert (body["status"], body["reason"]) == (status, reason), body
    return body


def group_of(stream):
    return f"/v1/streams/{stream}/groups/workers"


def publish(http, stream, *records):
    return ok(http.post(f"/v1/streams/{stream}/records", json={"records": records}))["receipts"]


def poll(http, stream, **options):
    return ok(http.post(f"{group_of(stream)}/poll", json=options))["messages"]


def settlement(message, verb="complete", **fields):
    return {"token": message["token"], "verb": verb, **fields}


def settle(http, *settlements):
    return ok(http.post("/v1/settlements", json={"settlements": settlements}))["results"]


def all_pages(http, path, field, **query):
    """The items of each page, until the last."""
    pages = [ok(http.get(path, params=query))]
    while cursor := pages[-1]["next"]:
        pages.append(ok(http.get(path, params={**query, "cursor": cursor})))
    return [page[field] for page in pages]


@contextlib.contextmanager
def unread_request(gateway, method, path, body=""):
    """Send a request on a socket of its own, which the test may read or hang up."""
    url = urlsplit(gateway.url)
    head = f"{method} {path} HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Type: application/json\r\n"
    with socket.create_connection((url.hostname, url.port), PATIENCE) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        yield connection


@contextlib.contextmanager
def events(http, stream, last_id=None, headers=(), **query):
    """Yield an iterator of a stream's events, each a dict of its fields."""
    headers = dict(headers) | ({"Last-Event-ID": last_id} if last_id else {})
    with http.stream("GET", f"/v1/streams/{stream}/events", params=query, headers=headers) as reply:
        assert reply.status_code == 200, reply.read()
        assert reply.headers["content-type"] == "text/event-stream"
        yield _parsed(reply.iter_bytes())


def _parsed(chunks):
    unread = b""
    for chunk in chunks:
        *blocks, unread = (unread + chunk).split(b"\n\n")
        for block in blocks:
            fields = dict(line.decode().split(": ", 1) for line in block.splitlines())
            if fields.keys() != {""}:
                yield fields | {"data": json.loads(fields["data"])}
    assert not unread
