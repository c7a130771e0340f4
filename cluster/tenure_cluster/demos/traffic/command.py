"""Finding the cluster, running the shop on it until the time is up, and saying what happened."""

import asyncio
import logging
import os
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import TextIO

from rich.console import Console
from rich.table import Column, Table

import tenure
from tenure_cluster.demos.traffic import streams, workers
from tenure_cluster.demos.traffic.storefront import Storefront
from tenure_cluster.errors import StartError

LOCAL_ADDRESSES = ("localhost:7400", "localhost:7401")
_PROBE_TIMEOUT_S = 2.0
_TIMEOUT_S = 15.0
_PROGRESS_S = 30.0
_STATES = ("completed", "ready", "delayed", "dead")

_GUIDE = f"""\
  {streams.ORDERS:18} has two groups, one of which hands on an invoice and an email
  {streams.PAYMENTS:18} retries timeouts, and gives up on declined cards
  {streams.EMAILS:18} is rate-limited, and has delayed reminders
  {streams.WEBHOOKS:18} is fair between partners, two of which always fail
  {streams.THUMBNAILS:18} builds a backlog, and then drains it
  {streams.EXPORTS:18} has no worker
  {streams.NEWSLETTERS:18} is paused until you resume it
  {streams.MAINTENANCE:18} is fed by {len(streams.SCHEDULES)} schedules"""


def run(out: TextIO, address: str | None, duration_s: float) -> None:
    # The failures are deliberate, and the worker would log each with its traceback.
    logging.getLogger("tenure.worker").setLevel(logging.ERROR)
    _run(_run_shop(_console(out), address, duration_s))


def clean(out: TextIO, address: str | None) -> None:
    _run(_clean(_console(out), address))


def _console(out: TextIO) -> Console:
    return Console(file=out, soft_wrap=True, markup=False, highlight=False)


def _run(command: Coroutine[None, None, None]) -> None:
    try:
        asyncio.run(command)
    except tenure.TenureError as error:
        raise StartError(str(error)) from error


async def _find_cluster(given: str | None) -> str:
    if address := given or os.environ.get("TENURE_ADDRESS"):
        return address
    causes = []
    for address in LOCAL_ADDRESSES:
        async with tenure.AsyncClient(address, timeout=_PROBE_TIMEOUT_S) as client:
            try:
                await client.status()
            except tenure.Unavailable as error:
                causes.append(str(error))
            else:
                return address
    raise StartError(
        f"found no cluster: start one with `tenure-server cluster`, or give --address. "
        f"{'; '.join(causes)}"
    )


async def _clean(console: Console, address: str | None) -> None:
    async with tenure.AsyncClient(await _find_cluster(address), timeout=_TIMEOUT_S) as client:
        deleted = await streams.delete(client)
    console.print(f"Deleted {', '.join(deleted)}." if deleted else "There is nothing to delete.")


async def _run_shop(console: Console, address: str | None, duration_s: float) -> None:
    address = await _find_cluster(address)
    async with tenure.AsyncClient(address, timeout=_TIMEOUT_S) as client:
        await streams.declare(client)
        storefront = Storefront(client, duration_s)
        async with workers.build(address).running():
            stopping = _stop_signal()
            try:
                await streams.declare_schedules(client)
                _introduce(console, address, duration_s)
                await _publish_until_stopped(console, storefront, stopping, duration_s)
            finally:
                await _delete_schedules(client)
        await _summarize(console, client, storefront)


def _stop_signal() -> asyncio.Event:
    """Return an event that the first Ctrl-C, SIGTERM or SIGHUP sets. A second acts as usual."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def stop() -> None:
        stopping.set()
        for number in numbers:
            loop.remove_signal_handler(number)

    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            loop.add_signal_handler(number, stop)
    return stopping


def _introduce(console: Console, address: str, duration_s: float) -> None:
    console.print(
        f"Running a small shop's jobs on {address} for {duration_s:,g} s; Ctrl-C ends it sooner.",
        style="bold",
    )
    console.print(f"\n{_GUIDE}\n")
    console.print(
        "Watch it at http://127.0.0.1:7480, which `tenure-server cluster` and compose serve.\n"
        f"For any other cluster, run `tenure web --address {address}`, or `tenure top`.\n"
    )


async def _publish_until_stopped(
    console: Console, storefront: Storefront, stopping: asyncio.Event, duration_s: float
) -> None:
    async def report_progress() -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _PROGRESS_S)
                return
            console.print(f"{storefront.published:,} jobs published so far")

    tasks = [*storefront.open(), asyncio.create_task(report_progress())]
    try:
        ended, _ = await asyncio.wait(tasks, timeout=duration_s, return_when="FIRST_COMPLETED")
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in ended:
        task.result()


async def _delete_schedules(client: tenure.AsyncClient) -> None:
    try:
        await streams.delete_schedules(client)
    except tenure.TenureError as error:
        raise StartError(f"the schedules may still fire, until --clean is run: {error}") from error


async def _summarize(console: Console, client: tenure.AsyncClient, storefront: Storefront) -> None:
    counts = (Column(state, justify="right") for state in _STATES)
    table = Table("stream", "group", *counts, box=None, pad_edge=False)
    for (stream, group), ledger in sorted((await client.ledgers()).items()):
        if stream in streams.STREAMS:
            table.add_row(stream, group, *(f"{getattr(ledger, state):,}" for state in _STATES))
    console.print(table)
    unconfirmed = storefront.unconfirmed
    console.print(
        f"\nPublished {storefront.published:,} jobs"
        + (f", besides {unconfirmed:,} that were not confirmed." if unconfirmed else "."),
        style="bold",
    )
    console.print("The schedules are gone. `tenure-server demo traffic --clean` deletes the rest.")
