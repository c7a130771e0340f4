from contextlib import closing

import httpx
import pytest

import tenure
from examples.orders import billing, service


@pytest.fixture
async def place(tenure_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    transport = httpx.ASGITransport(service.api)
    async with httpx.AsyncClient(transport=transport, base_url="http://shop") as http:
        yield lambda id, customer, cents: http.post(
            "/orders", json={"id": id, "customer": customer, "cents": cents}
        )


def charged(customer):
    with closing(billing.connect()) as database:
        query = "SELECT id FROM charges WHERE customer = ? ORDER BY rowid"
        return [id for [id] in database.execute(query, [customer])]


async def test_each_customers_orders_are_charged_in_order(place, tenure_server):
    for number in range(10):
        for customer in ("ada", "bob", "cy"):
            assert (await place(f"{customer}-{number}", customer, 100)).status_code == 202
    tenure_server.drain(billing.app)
    for customer in ("ada", "bob", "cy"):
        assert charged(customer) == [f"{customer}-{number}" for number in range(10)]


async def test_an_order_sent_or_delivered_twice_is_charged_once(place, tenure_server):
    assert (await place("o-1", "ada", 6000)).json() == {"duplicate": False}
    assert (await place("o-1", "ada", 6000)).json() == {"duplicate": True}
    with tenure.Client() as client:
        # A worker does the job, and dies before it can say so.
        client.declare_group("orders", "billing", ordered=True)
        billing.charge(*client.poll("orders", "billing"))
        tenure_server.advance(31)
        tenure_server.drain(billing.app)
        assert client.ledger("orders", "billing") == tenure.Ledger(published=1, completed=1)
    assert charged("ada") == ["o-1"]


async def test_an_order_over_the_limit_is_set_aside(place, tenure_server):
    for id, cents in (("o-1", 6000), ("o-2", 6000), ("o-3", 4000)):
        await place(id, "ada", cents)
    tenure_server.drain(billing.app)
    assert charged("ada") == ["o-1", "o-3"]
    letters = service.queue.dead_letters("orders", "billing")
    assert [letter.reason async for letter in letters] == ["over the credit limit"]
