"""The shop's handlers. They only pretend to work, but their failures are real exceptions."""

import asyncio
import random
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import tenure
from tenure_cluster.demos.traffic import streams


def build(address: str) -> tenure.Worker:
    app = tenure.Worker(address, grace=5, update_groups=True)
    handle = app.handler
    handle(streams.ORDERS, "fulfilment", concurrency=24, ordered=True)(fulfil_order)
    handle(streams.ORDERS, "analytics", batch=100, linger=1, lease=60)(record_batch)
    handle(streams.PAYMENTS, "charges", concurrency=24, max_attempts=5, backoff=8)(charge_card)
    handle(streams.INVOICES, "billing", concurrency=16, max_attempts=2, backoff=1)(render_invoice)
    handle(streams.EMAILS, "senders", concurrency=16, rate="50/s", burst=25)(send_email)
    handle(streams.NEWSLETTERS, "campaigns", concurrency=4)(send_email)
    handle(streams.THUMBNAILS, "resizers", concurrency=8, max_attempts=1)(resize_photo)
    handle(
        streams.WEBHOOKS,
        "deliveries",
        concurrency=32,
        fair=True,
        max_per_key=16,
        max_attempts=3,
        backoff=lambda attempts: attempts / 2,
    )(deliver_webhook)
    handle(streams.SEARCH_INDEX, "indexers", batch=200, linger=0.5, lease=60)(record_batch)
    handle(streams.MAINTENANCE, "housekeeping", max_inflight=1)(run_maintenance)
    return app


async def fulfil_order(message: tenure.AsyncMessage) -> None:
    order = message.json()
    await _work(0.15)
    number = order["order"]
    invoice = tenure.Outgoing(json=order, key=message.key, id=f"invoice-{number}")
    confirmation = tenure.Outgoing(
        json={"to": order["email"], "template": "order_confirmation", "order": number},
        id=f"confirmation-{number}",
    )
    await message.complete(publish={streams.INVOICES: [invoice], streams.EMAILS: [confirmation]})


async def charge_card(message: tenure.AsyncMessage) -> None:
    await _work(0.3)
    if message.json()["card"]["expires"].endswith("/19"):
        raise tenure.Fail("card declined: expired_card")
    if random.random() < 0.06:
        raise TimeoutError("payments.example.com did not answer in 10 s")


async def render_invoice(message: tenure.AsyncMessage) -> None:
    await _work(0.2)
    await message.complete(result=_total(message.json()).encode())


def _total(order: dict[str, Any]) -> str:
    cents = sum(item["quantity"] * item["price_cents"] for item in order["items"])
    return f"{cents / 100:.2f} {order['currency']}"


async def send_email(message: tenure.AsyncMessage) -> None:
    await _work(0.12)


async def resize_photo(message: tenure.AsyncMessage) -> None:
    extension = PurePosixPath(message.json()["url"]).suffix
    if extension != ".jpg":
        raise ValueError(f"no decoder for {extension} images")
    await _work(0.2)


async def deliver_webhook(message: tenure.AsyncMessage) -> None:
    await _post(message.json()["url"])


async def _post(url: str) -> None:
    host = urlsplit(url).hostname
    await _work(0.2)
    if host == "legacy-erp.example.com":
        raise ConnectionRefusedError(f"cannot connect to {host}:443")
    if host == "reviews.example.com":
        raise tenure.Fail(f"{host} answered 410 Gone")
    if random.random() < 0.1:
        raise ConnectionError(f"{host} answered 503 Service Unavailable")


async def record_batch(messages: list[tenure.AsyncMessage]) -> None:
    await _work(0.1)


async def run_maintenance(message: tenure.AsyncMessage) -> None:
    await _work(2)


async def _work(mean_s: float) -> None:
    await asyncio.sleep(mean_s * random.uniform(0.5, 1.5))
