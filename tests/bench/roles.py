"""What the producer's process and the consumer's do, whatever the system."""

import asyncio
import contextlib
import copy
import time
from collections.abc import Iterator
from dataclasses import dataclass

from tests.bench.child import Parent
from tests.bench.load import Pace
from tests.bench.payloads import Arrivals, Progress, number_of, numbered
from tests.bench.systems.contract import Driver

_POLL_S = 0.002
_STEADY_INTERVAL_S = 0.005


@dataclass(frozen=True)
class Produced:
    emptied_at: float
    """When the broker first said that nothing was left to deliver or acknowledge."""
    times: dict[int, float]
    """When each number was published. Empty for a flood."""


async def produce(parent: Parent, driver: Driver, progress: Progress) -> None:
    """Publish from the parent's cue until `progress.stop`, then wait for the queue to empty."""
    payloads = numbered(driver.load.payload_bytes, progress)
    times: dict[int, float] = {}
    drivers = [driver, *(copy.copy(driver) for _ in range(driver.load.connections - 1))]
    async with contextlib.AsyncExitStack() as connected:
        for each in drivers:
            await connected.enter_async_context(each.producing())
            await each.warm_up(payloads)
        await driver.is_empty()  # A first call may have to connect.
        parent.tell()
        await parent.cue()
        match driver.load.pace:
            case Pace.FLOOD if len(drivers) > 1:
                await asyncio.gather(*(_publish_and_wait(each, payloads) for each in drivers))
            case Pace.FLOOD:
                await driver.flood(payloads)
            case Pace.TIMED_FLOOD:
                window = range(driver.load.window)
                await asyncio.gather(*(_publish_timed(driver, payloads, progress) for _ in window))
            case Pace.SINGLE:
                await _publish_singly(driver, _stamped(payloads, times), progress)
            case Pace.STEADY:
                await _publish_steadily(driver, _stamped(payloads, times))
        await _all_arrived(progress)
        while not await driver.is_empty():
            await asyncio.sleep(_POLL_S)
        parent.tell(Produced(time.monotonic(), times))
        await parent.cue()


async def consume(parent: Parent, driver: Driver, progress: Progress) -> None:
    """Consume from the parent's first cue to its second."""
    load = driver.load
    is_flood = load.pace in (Pace.FLOOD, Pace.TIMED_FLOOD)
    arrivals = Arrivals(load.payload_bytes, progress, timed=not is_flood)
    parent.tell()
    await parent.cue()
    async with asyncio.TaskGroup() as tasks:
        consuming = tasks.create_task(driver.consume(arrivals.note, attached=parent.tell))
        await parent.cue()
        consuming.cancel()
    parent.tell(arrivals.received())


def _stamped(payloads: Iterator[bytes], times: dict[int, float]) -> Iterator[bytes]:
    for payload in payloads:
        times[number_of(payload)] = time.monotonic()  # On Linux all processes share this clock.
        yield payload


async def _publish_and_wait(driver: Driver, payloads: Iterator[bytes]) -> None:
    for payload in payloads:
        await driver.publish(payload)


async def _publish_timed(driver: Driver, payloads: Iterator[bytes], progress: Progress) -> None:
    for payload in payloads:
        began = time.monotonic()
        await driver.publish(payload)
        if (took_s := time.monotonic() - began) > progress.longest_call_s:
            progress.longest_call_s = took_s


async def _publish_singly(driver: Driver, payloads: Iterator[bytes], progress: Progress) -> None:
    for payload in payloads:
        await driver.publish(payload)
        await _all_arrived(progress)
        await asyncio.sleep(_POLL_S)  # The acknowledgement goes through before the next publish.


async def _publish_steadily(driver: Driver, payloads: Iterator[bytes]) -> None:
    # Since no publish waits for another, a client's retry timer does not lengthen the gap.
    async with asyncio.TaskGroup() as tasks:
        for payload in payloads:
            tasks.create_task(driver.publish(payload))
            await asyncio.sleep(_STEADY_INTERVAL_S)


async def _all_arrived(progress: Progress) -> None:
    while progress.arrived < progress.sent:
        await asyncio.sleep(_POLL_S)
