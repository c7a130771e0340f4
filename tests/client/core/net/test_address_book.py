"""Clients that connect anew when the only node that they were given has gone."""

import asyncio

import pytest

import tenure
from tenure._core.net import refresh
from tenure._core.net.address_book import AddressBook, Listing
from tests.client.awaiting import one_client
from tests.waiting import until
from tests.web.gateways import gateway_to


def test_the_book_is_bounded_and_keeps_the_latest():
    book = AddressBook()
    for number in range(100):
        book.write([f"given-{number}:1"], Listing(str(number)))
        assert len(book) <= 16
    assert book.read(["given-99:1"]).cluster_id == "99"


def test_a_client_keeps_the_addresses_when_it_is_closed_or_changes_its_loop(cluster):
    given = cluster.addresses["a"]
    blocking, asynchronous = tenure.Client(given), tenure.AsyncClient(given)
    with blocking:
        blocking.publish("s", "x")
    asyncio.run(asynchronous.publish("s", "x"))
    cluster.kill("a")

    with blocking:
        assert blocking.publish("s", "x").offset == 2
    assert asyncio.run(asynchronous.publish("s", "x")).offset == 3
    with tenure.Client(given) as stranger, pytest.raises(tenure.Unavailable):
        stranger.status(timeout=0.5)


@one_client
def test_another_cluster_at_a_remembered_address_is_passed_over(connect, start_server, relay):
    ours = start_server()
    between = relay(ours.address)
    client = connect(between.address)
    client.status()
    client.close()
    between.close()
    client.publish("s", "x")

    client.close()
    ours.__exit__()
    start_server(listen=ours.address)
    with pytest.raises(tenure.Unavailable, match="another cluster"):
        client.status(timeout=1)


@one_client
def test_a_revoked_token_is_raised_though_no_given_address_answers(
    secured, connect, relay, monkeypatch
):
    monkeypatch.setattr(refresh, "REFRESH_S", 0.1)
    between = relay(secured.nodes.addresses["a"])
    token = secured.grant("leaver", admin=["*"])
    ca = secured.files / "common/ca.pem"
    connected, closed = (connect(between.address, token=token, tls_ca=ca) for _ in range(2))
    for client in (connected, closed):
        client.status()
    closed.close()
    between.close()
    connected.status()
    secured.revoke("leaver", token)

    endpoints = connected._driver().core.cluster.endpoints
    until(lambda: endpoints.last_heard() is None)
    for client in (connected, closed):
        with pytest.raises(tenure.PermissionDenied):
            client.status()


def test_a_gateway_learns_the_addresses_before_its_first_request(server, relay):
    heard = []
    between = relay(server.address, new_gate=lambda: lambda data, inbound: heard.append(data))
    with gateway_to(between.address) as gateway:
        until(lambda: server.address.encode() in b"".join(heard))
        until(lambda: gateway.http.get("/healthz").is_success)
        between.close()
        assert gateway.http.get("/v1/status", headers={"Authorization": "Bearer new"}).is_success
