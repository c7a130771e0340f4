"""The broker's URL and options."""

import ssl

import kombu
import pytest
from amqp.exceptions import AccessRefused
from celery import Celery
from kombu.exceptions import OperationalError

import tenure
from tenure_cluster.local import LocalCluster, free_ports
from tests.commands import tenure_server as server_command
from tests.contrib.celery.program import TRANSPORT


def app_for(url, **settings):
    return Celery(broker=url, broker_transport=TRANSPORT, set_as_current=False, **settings)


@pytest.fixture
def nowhere():
    return f"127.0.0.1:{free_ports(1)[0]}"


def test_any_one_of_several_hosts_is_enough(node, client, nowhere):
    with app_for(f"tenure://{nowhere}/several;tenure://{node.address}/several") as app:
        app.send_task("add")
    assert client.ledger("several.queue.celery", "workers").ready == 1


def test_without_a_host_it_uses_the_clients_default(tenure_server):
    with app_for("tenure://") as app, tenure.Client() as client:
        app.send_task("add")
        assert client.ledger("celery.queue.celery", "workers").ready == 1


def test_once_it_is_imported_the_url_alone_chooses_the_transport(node, client):
    with Celery(broker=f"tenure://{node.address}/by-url", set_as_current=False) as app:
        app.send_task("add")
    assert client.ledger("by-url.queue.celery", "workers").ready == 1


def test_an_unreachable_broker_raises_celerys_usual_error(nowhere):
    app = app_for(f"tenure://{nowhere}", broker_connection_timeout=0.2)
    with app, pytest.raises(OperationalError, match=nowhere):
        app.send_task("add", retry=False)


@pytest.mark.parametrize(
    ("url", "options", "complaint"),
    [
        ("tenure://", {"transport_options": {"leese": 5}}, "'leese'; Tenure's are lease"),
        ("tenure://", {"transport_options": {"lease": "5"}}, "number of seconds"),
        ("tenure://", {"transport_options": {"max_attempts": 0}}, "whole number above 0"),
        ("tenure://", {"ssl": {"cert_reqs": ssl.CERT_NONE}}, "always checks"),
        ("tenure://", {"ssl": {"keyfile": "key.pem"}}, "'keyfile'"),
        ("tenure://localhost?ssl=false", {}, "give true"),
        ("tenure://secret@localhost", {}, "follows a colon"),
        ("tenure://localhost/a.b", {}, "path is 'a.b'"),
        ("tenure://localhost;amqp://localhost", {}, "must start with tenure://"),
        ("tenure://localhost;tenure://localhost/prod", {}, "same token and path"),
        ("tenure://:secret@localhost;tenure://localhost", {}, "same token and path"),
    ],
)
def test_a_bad_setting_is_named(url, options, complaint):
    with pytest.raises(tenure.InvalidArgument, match=complaint):
        kombu.Connection(url, transport=TRANSPORT, **options).create_transport()


def test_eventlet_is_refused(monkeypatch):
    monkeypatch.setattr("kombu.utils.compat._environment", "eventlet")
    with pytest.raises(tenure.InvalidArgument, match="eventlet; use gevent"):
        kombu.Connection("tenure://", transport=TRANSPORT).create_transport()


def test_a_token_and_tls(tmp_path):
    files = tmp_path / "files"
    assert server_command("init-security", files).status == 0
    token, ca = (files / "admin.token").read_text().strip(), files / "common/ca.pem"
    with LocalCluster(tmp_path / "nodes", nodes=1, security=files) as nodes:
        url = f"tenure://:{token}@{nodes.address}"
        by_setting = app_for(url, broker_use_ssl={"ca_certs": str(ca)})
        for app in (by_setting, app_for(f"{url}?ssl_ca_certs={ca}")):
            with app:
                app.send_task("add")
                assert app.connection().as_uri() == f"tenure://:**@{nodes.address}/celery"
        with tenure.Client(nodes.address, token=token, tls_ca=ca) as client:
            assert client.ledger("celery.queue.celery", "workers").ready == 2

        stranger = app_for(f"tenure://:wrong@{nodes.address}?ssl_ca_certs={ca}")
        with stranger, pytest.raises(AccessRefused):
            stranger.send_task("add")
