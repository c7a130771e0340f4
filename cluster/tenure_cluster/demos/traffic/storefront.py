"""The jobs that the shop publishes, and the waves in which they come."""

import asyncio
import math
import random
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import tenure
from tenure_cluster.demos.traffic import streams

_TICK_S = 0.25
_LONGEST_CYCLE_S = 300.0
_IMPORT_SHARE = 0.35

_PRICES_CENTS = {
    "mug-enamel-blue": 1400,
    "kettle-gooseneck": 6900,
    "beans-house-1kg": 2450,
    "filter-paper-100": 590,
    "grinder-hand": 8900,
    "scale-pocket": 2200,
    "tote-canvas": 1800,
}
_WEBHOOK_SHARES = {"marketplace": 12, "accounting": 4, "loyalty": 3, "courier": 2}


def _customer() -> str:
    return f"customer-{random.randrange(1000, 9000)}"


def _product() -> str:
    return random.choice(list(_PRICES_CENTS))


def _job(body: dict[str, Any], source: str, **options: Any) -> tenure.Outgoing:
    headers = {"source": source, "request-id": str(uuid.uuid4())}
    return tenure.Outgoing(json=body, headers=headers, **options)


# Each of these makes the job with a serial number. The jobs that are bound to fail come at fixed
# numbers, the first of them early, so that even a short run has dead letters of each kind.


def order(number: int) -> tenure.Outgoing:
    customer = _customer()
    items = [
        {"sku": sku, "quantity": random.randint(1, 3), "price_cents": _PRICES_CENTS[sku]}
        for sku in random.sample(list(_PRICES_CENTS), random.randint(1, 3))
    ]
    body = {"order": number, "email": f"{customer}@example.com", "items": items, "currency": "EUR"}
    if number % 1000 == 20:
        del body["currency"]
    return _job(body, "checkout", key=customer, id=f"order-{number}")


def payment(number: int) -> tenure.Outgoing:
    card = {"brand": random.choice(["visa", "mastercard"]), "expires": "08/39"}
    if number % 200 == 5:
        card["expires"] = "11/19"
    body = {"order": number, "amount_cents": random.randrange(590, 24_000, 10), "card": card}
    return _job(body, "checkout", key=_customer(), id=f"payment-{number}")


def email(number: int) -> tenure.Outgoing:
    template = random.choice(["password_reset", "shipping_update", "cart_reminder"])
    return _job(
        {"to": f"{_customer()}@example.com", "template": template, "locale": "en-GB"},
        "accounts",
        id=f"email-{number}",
        priority=10 if template == "password_reset" else 0,
        delay=random.uniform(30, 180) if template == "cart_reminder" else None,
    )


def newsletter(number: int) -> tenure.Outgoing:
    body = {"to": f"{_customer()}@example.com", "campaign": "spring-roasts"}
    return _job(body, "marketing", id=f"newsletter-{number}", expires=streams.RETENTION)


def thumbnail(number: int) -> tenure.Outgoing:
    extension = "heic" if number % 1000 == 10 else "jpg"
    url = f"https://media.example.com/{_product()}/{number}.{extension}"
    return _job({"url": url, "widths": [160, 480, 1200]}, "catalog", id=f"photo-{number}")


def webhook(number: int) -> tenure.Outgoing:
    [partner] = random.choices(list(_WEBHOOK_SHARES), list(_WEBHOOK_SHARES.values()))
    partner = {3: "legacy-erp", 8: "reviews", 253: "legacy-erp"}.get(number % 500, partner)
    body = {
        "url": f"https://{partner}.example.com/hooks/shop",
        "event": random.choice(["order.paid", "order.shipped", "stock.changed"]),
        "data": {"sku": _product()},
    }
    return _job(body, "events", key=partner, id=f"event-{number}")


def search_update(number: int) -> tenure.Outgoing:
    sku = _product()
    body = {"sku": sku, "in_stock": random.randrange(400), "version": number}
    return _job(body, "catalog", key=sku)


def export(number: int) -> tenure.Outgoing:
    body = {"table": random.choice(["orders", "refunds", "stock"]), "format": "parquet"}
    return _job(body, "reports", id=f"export-{number}", expires=streams.RETENTION)


Rate = Callable[[float], float]
"""Jobs a second, from the number of cycles since the start."""


def _waves(mean: float, phase: float) -> Rate:
    """A slow swell with a quicker ripple, whose periods do not line up."""

    def rate(cycles: float) -> float:
        angle = math.tau * (cycles + phase)
        return mean * (1 + 0.4 * math.sin(angle * 0.8) + 0.15 * math.sin(angle * 3.7))

    return rate


def _photo_import(cycles: float) -> float:
    """More than the resizers can take at the start of each cycle, and then far less."""
    return 70 if cycles % 1 < _IMPORT_SHARE else 12


@dataclass(frozen=True)
class _Source:
    stream: str
    job: Callable[[int], tenure.Outgoing]
    rate: Rate


_SOURCES = (
    _Source(streams.ORDERS, order, _waves(24, phase=0)),
    _Source(streams.PAYMENTS, payment, _waves(22, phase=-0.03)),
    _Source(streams.EMAILS, email, _waves(12, phase=0.2)),
    _Source(streams.NEWSLETTERS, newsletter, _waves(1.5, phase=0.5)),
    _Source(streams.THUMBNAILS, thumbnail, _photo_import),
    _Source(streams.WEBHOOKS, webhook, _waves(35, phase=-0.1)),
    _Source(streams.SEARCH_INDEX, search_update, _waves(70, phase=0.15)),
    _Source(streams.EXPORTS, export, _waves(0.5, phase=0.7)),
)


class Storefront:
    def __init__(self, client: tenure.AsyncClient, duration_s: float) -> None:
        self.published = 0
        self.unconfirmed = 0
        self._client = client
        self._cycle_s = min(duration_s, _LONGEST_CYCLE_S)

    def open(self) -> list[asyncio.Task[None]]:
        """Start publishing. The tasks go on until they are cancelled."""
        return [asyncio.create_task(self._publish(source)) for source in _SOURCES]

    async def _publish(self, source: _Source) -> None:
        # A later run begins at a higher number, or its jobs would be taken for duplicates.
        numbers = count(int(time.time()) % 1_000_000 * 1000)
        began, due = time.monotonic(), 1.0
        while True:
            jobs = [source.job(number) for number in islice(numbers, int(due))]
            try:
                await self._client.publish_many(source.stream, jobs)
                self.published += len(jobs)
            except (tenure.Unavailable, tenure.OutcomeUnknown, tenure.StreamFull):
                self.unconfirmed += len(jobs)
            await asyncio.sleep(_TICK_S - time.monotonic() % _TICK_S)
            rate = source.rate((time.monotonic() - began) / self._cycle_s)
            due = due % 1 + rate * _TICK_S * random.uniform(0.7, 1.3)
