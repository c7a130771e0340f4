"""Speaking HTTP over a bare socket, to send what no client library would."""

import contextlib
import http.client
import json
import select
import socket

from tests.waiting import PATIENCE


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


HEALTH = get("/healthz")


def head(path, *headers, length=None):
    """The head of a POST of JSON. Without a length, its body is chunked."""
    framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", "Content-Type: application/json"]
    return "\r\n".join([*lines, framing, *headers, "", ""]).encode()


def post(path, content, *headers):
    body = json.dumps(content).encode()
    return head(path, *headers, length=len(body)) + body


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class Wire(contextlib.AbstractContextManager):
    def __init__(self, gateway, sent=b""):
        self.socket = socket.create_connection(("127.0.0.1", gateway.port), PATIENCE)
        self.socket.sendall(sent)

    def __exit__(self, *_):
        self.socket.close()

    def fileno(self):
        return self.socket.fileno()

    def begin_reply(self):
        reply = http.client.HTTPResponse(self.socket)
        reply.begin()
        return reply

    def reply(self):
        """The status, and the body: parsed if it is JSON."""
        with self.begin_reply() as reply:
            self.headers, body = reply.headers, reply.read()
        return reply.status, json.loads(body) if "json" in self.headers["content-type"] else body

    def problem(self):
        status, body = self.reply()
        assert self.headers["content-type"] == "application/problem+json"
        assert body["status"] == status
        return status, body["reason"]

    def read_to_the_end(self):
        received = bytearray()
        with contextlib.suppress(ConnectionResetError):
            while data := self.socket.recv(2**20):
                received += data
        return bytes(received)


def answered(wires):
    return select.select(wires, [], [], 0)[0]
