"""A frozen gateway reads its requests late, when their callers may have repeated them elsewhere."""

import http.client
import json
import os
import signal
import ssl

import pytest

from tenure_cluster.security import starter
from tests.web.gateways import gateway_to


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_record_with_an_id_is_dropped_if_its_caller_left(node, client, stream, tmp_path, scheme):
    options = []
    if scheme == "https":
        list(starter.create(tmp_path / "files", ["a"], []))
        identity = tmp_path / "files/a"
        options = ["--tls-cert", identity / "node.pem", "--tls-key", identity / "node.key"]

    def connect():
        if scheme == "http":
            return http.client.HTTPConnection("127.0.0.1", gateway.port)
        trust = ssl.create_default_context(cafile=tmp_path / "files/common/ca.pem")
        return http.client.HTTPSConnection("127.0.0.1", gateway.port, context=trust)

    def send(connection, text):
        body = json.dumps({"records": [{"text": text, "id": text}]})
        headers = {"Content-Type": "application/json"}
        connection.request("POST", f"/v1/streams/{stream}/records", body, headers)

    def publish(connection, text):
        send(connection, text)
        assert b"receipts" in connection.getresponse().read()

    with gateway_to(node.address, *options) as gateway:
        leaving, staying = connect(), connect()
        publish(leaving, "first")
        gateway.process.send_signal(signal.SIGSTOP)
        os.waitpid(gateway.process.pid, os.WUNTRACED)
        send(leaving, "abandoned")
        leaving.close()
        gateway.process.send_signal(signal.SIGCONT)
        publish(staying, "last")
        staying.close()

    assert [record.text for record in client.replay(stream)] == ["first", "last"]
