"""Each row of the table in the example's README."""

import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module

import httpx
import pytest

import tenure


class Webhooks(BaseHTTPRequestHandler):
    def do_POST(self):
        invoice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.invoices.append(invoice["number"])
        self.send_response(204)
        self.end_headers()


class Orders:
    """The service, its worker, and the servers of its shops."""

    def __init__(self, service, http, webhooks, tenure_server, caplog):
        self.jobs, self.http, self.webhooks = service.jobs, http, webhooks.invoices
        self._url = f"http://127.0.0.1:{webhooks.server_port}/"
        self._server, self._caplog = tenure_server, caplog

    async def sign_up(self, name):
        form = {"name": name, "email": f"{name}@example.org", "webhook_url": self._url}
        return (await self.http.post("/shops", json=form)).status_code

    async def place(self, shop, id, customer="ada", cents=100):
        order = {"id": id, "customer": customer, "cents": cents}
        return (await self.http.post(f"/shops/{shop}/orders", json=order)).json()

    def work(self, after=0):
        """Let time pass and the worker run. Returns the mails that it sent."""
        self._caplog.clear()
        self._server.advance(after)
        self._server.drain(self.jobs.app)
        return [each.args for each in self._caplog.records if each.name == "orders"]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORDERS_DATABASE", f"sqlite:///{tmp_path_factory.mktemp('orders')}/orders.db")
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield import_module("examples.orders.service")


@pytest.fixture
async def orders(service, tenure_server, caplog):
    caplog.set_level("INFO", "orders")
    database = import_module("examples.orders.database")
    database.Base.metadata.drop_all(database.engine)
    database.Base.metadata.create_all(database.engine)
    transport = httpx.ASGITransport(service.api)
    with ThreadingHTTPServer(("127.0.0.1", 0), Webhooks) as webhooks:
        webhooks.invoices = []
        threading.Thread(target=webhooks.serve_forever, args=[0.01], daemon=True).start()
        async with httpx.AsyncClient(transport=transport, base_url="http://orders") as http:
            yield Orders(service, http, webhooks, tenure_server, caplog)
        webhooks.shutdown()


@pytest.fixture
async def acme(orders):
    await orders.sign_up("acme")
    orders.work()


async def test_a_shop_is_welcomed_only_if_its_sign_up_commits(orders):
    assert [await orders.sign_up("acme"), await orders.sign_up("acme")] == [201, 409]
    with tenure.Client() as client:
        assert client.streams() == []
    assert orders.work() == [("acme@example.org", "Welcome, acme")]


async def test_a_reminder_goes_out_unless_it_is_cancelled(orders, acme):
    await orders.sign_up("bolt")
    orders.work()
    assert (await orders.http.delete("/shops/acme/reminder")).json() == {"cancelled": True}
    assert (await orders.http.delete("/shops/acme/reminder")).status_code == 404
    assert orders.work(after=timedelta(days=2)) == []
    assert [to for to, _ in orders.work(after=timedelta(days=1))] == ["bolt@example.org"]


async def test_an_order_sent_or_delivered_twice_passes_each_stage_once(orders, acme):
    assert await orders.place("acme", "o-1", cents=6000) == {"duplicate": False}
    assert await orders.place("acme", "o-1", cents=6000) == {"duplicate": True}
    charge = orders.jobs.charge
    with tenure.Client() as client:
        # A worker commits the charge, and dies before it can say so.
        [message] = client.poll(charge.stream, charge.group)
        with pytest.raises(RuntimeError, match="enqueue_on_completion"):
            charge("acme", orders.jobs.Order(**message.json()["order"]))
    assert orders.work(after=31) == [("ada", "Invoice acme/o-1: $60.00")]
    assert orders.webhooks == ["acme/o-1"]


async def test_a_customers_orders_are_charged_in_order_up_to_the_limit(orders, acme):
    for id, cents in (("o-1", 6000), ("o-2", 6000), ("o-3", 4000), ("o-4", 1)):
        await orders.place("acme", id, cents=cents)
    assert sorted(text for _, text in orders.work()) == [
        "Invoice acme/o-1: $60.00",
        "Invoice acme/o-3: $40.00",
    ]
    with tenure.Client() as client:
        letters = client.dead_letters(orders.jobs.charge.stream, "workers")
        assert [letter.reason for letter in letters] == ["over the credit limit"] * 2


async def test_webhooks_keep_to_their_rate_and_the_shops_take_turns(orders, acme):
    await orders.sign_up("bolt")
    for number in range(6):
        await orders.place("acme", f"o-{number}")
    orders.work()
    await orders.place("bolt", "o-0")
    orders.work()
    assert len(orders.webhooks) == 1
    orders.work(after=0.05)
    assert orders.webhooks[1:] == ["bolt/o-0"]


async def test_each_shop_gets_its_sales_at_night(orders, acme, tenure_server):
    await orders.place("acme", "o-1", cents=1250)
    await orders.place("acme", "o-2", cents=100)
    orders.work()
    assert orders.work(after=timedelta(days=1)) == [
        ("acme@example.org", "Yesterday you sold for $13.50")
    ]
