"""Moves the frames of a `ClientLink`, as fast as the call's allowance lets them go."""

import asyncio

from tenure_cluster.api.allowance import allowance
from tenure_cluster.api.binding import StreamingCall
from tenure_cluster.shard.client_link import ClientLink
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.link_pb2 import ServerFrame
from tenure_proto.v1.refusal_pb2 import Refusal


async def read_into(link: ClientLink, stream: StreamingCall, woken: asyncio.Event) -> None:
    call = allowance.get()
    try:
        while (frame := await stream.read()) is not None:
            for _ in link.receive(frame, call.hold_request):
                await call.time_slice()
            del frame  # Free it before waiting: it can be megabytes.
            while not link.wants_input():
                woken.clear()
                await woken.wait()
    except RefusedError as error:
        (link.close_for_retry if error.reason == Refusal.BUSY else link.close)(error)
    finally:
        link.close()


async def next_frame(link: ClientLink, woken: asyncio.Event) -> ServerFrame | None:
    """Wait for a frame, or return None once the link has closed.

    While deliveries wait for room, answers still go out, so that the client sees signs of life.
    """
    call = allowance.get()
    while not link.is_closed:
        woken.clear()
        if not link.has_output:
            await woken.wait()
            continue
        await call.time_slice()
        size_bytes = link.delivery_bytes()
        has_room = call.try_reserve(size_bytes, woken.set)
        if (frame := link.take_frame(size_bytes if has_room else None)) is not None:
            return frame
        if not link.is_closed:
            await woken.wait()
    return None
