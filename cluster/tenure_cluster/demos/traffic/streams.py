"""The shop's streams and schedules, and the groups that its workers do not declare."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

import tenure
from tenure_cluster.errors import StartError

ORDERS = "demo.orders"
PAYMENTS = "demo.payments"
INVOICES = "demo.invoices"
EMAILS = "demo.emails"
NEWSLETTERS = "demo.newsletters"
THUMBNAILS = "demo.thumbnails"
WEBHOOKS = "demo.webhooks"
SEARCH_INDEX = "demo.search-index"
EXPORTS = "demo.exports"
MAINTENANCE = "demo.maintenance"

STREAMS = (
    *(ORDERS, PAYMENTS, INVOICES, EMAILS, NEWSLETTERS),
    *(THUMBNAILS, WEBHOOKS, SEARCH_INDEX, EXPORTS, MAINTENANCE),
)
SCHEDULES: dict[str, dict[str, Any]] = {
    "demo.expire-carts": {"every": 15, "json": {"task": "expire_carts", "idle_minutes": 45}},
    "demo.sync-stock": {"cron": "* * * * *", "json": {"task": "sync_stock", "depot": "north"}},
    "demo.sales-report": {
        "cron": "30 2 * * *",
        "tz": "Europe/Berlin",
        "json": {"task": "sales_report", "to": "finance@example.com"},
    },
}
RETENTION = timedelta(hours=1)
_ORDERS_SHARDS = 3
_OWN_DEDUPE_WINDOW_S = 617
"""Streams have no labels, so this unusual setting marks the ones that the demo made."""


async def declare(client: tenure.AsyncClient) -> None:
    await _refuse_taken_names(client)
    shards = min(_ORDERS_SHARDS, len((await client.status()).shards))
    for stream in STREAMS:
        # Whoever looked at the last run may have changed a setting.
        with suppress(tenure.Conflict):
            await client.declare_stream(
                stream,
                shards=shards if stream == ORDERS else 1,
                max_age=RETENTION,
                dedupe_window=_OWN_DEDUPE_WINDOW_S,
            )
    await client.declare_group(EXPORTS, "warehouse")
    await client.declare_group(NEWSLETTERS, "campaigns")
    await client.pause(NEWSLETTERS, "campaigns")


async def _refuse_taken_names(client: tenure.AsyncClient) -> None:
    """Never touch a user's stream: the demo would complete its jobs and shorten its retention."""
    taken = [
        f"the stream {stream.name}"
        for stream in await client.streams()
        if stream.name in STREAMS and not _is_own(stream)
    ] + [
        f"the schedule {schedule.name}"
        for schedule in await client.schedules()
        if schedule.name in SCHEDULES and schedule.stream != MAINTENANCE
    ]
    if taken:
        raise StartError(
            f"the demo needs the name of {', '.join(taken)}, which it did not make. "
            "Nothing was changed; run it on another cluster"
        )


def _is_own(stream: tenure.StreamInfo) -> bool:
    return stream.name in STREAMS and stream.dedupe_window == _OWN_DEDUPE_WINDOW_S


async def declare_schedules(client: tenure.AsyncClient) -> None:
    for name, schedule in SCHEDULES.items():
        # If the demo is killed outright they go on firing, and their jobs must not pile up.
        await client.declare_schedule(name, MAINTENANCE, expires=RETENTION, **schedule)


async def delete_schedules(client: tenure.AsyncClient) -> None:
    for name in SCHEDULES:
        with suppress(tenure.NotFound):
            await client.delete_schedule(name)


async def delete(client: tenure.AsyncClient) -> list[str]:
    """Delete the demo's own streams, with their groups and schedules. Return their names."""
    present = [stream.name for stream in await client.streams() if _is_own(stream)]
    for stream in present:
        await client.delete_stream(stream)
    return present
