"""Filling a lease window from a group's shards. A poll, a consumer and a worker each use one.

The receiver attaches to every shard of the stream and gives them the window's free slots as
credit, which is the protocol's backpressure. A shard grants leases against its credit, and the
receiver puts what is delivered into the window. Whenever slots are freed, or a shard reports work
or runs low on credit, it shares the credit out again.

A record on its last attempt after an expiry may be a poison message, so it must be held alone. One
that arrives beside others is released. Its shard then tells one consumer to drain: that one
withholds all credit until its window is empty, and then gives it to that shard. Each shard chooses
by itself, so a consumer heeds only the lowest shard that has a suspect, or all might drain at once.
A shard under rules 1 tells nobody, so there the consumer that released the record drains.

Stopping takes a round trip. A grant may be under way, so the receiver asks each shard to detach it
and releases whatever arrives before the shard confirms.
"""

import math
from collections.abc import Iterable
from functools import partial
from random import Random
from typing import NamedTuple

from tenure._core.consume.credit import share
from tenure._core.consume.lease_window import LeaseWindow, WindowOptions
from tenure._core.consume.settlements import Settlements
from tenure._core.net.attachment import Attachment
from tenure._core.net.link import Links
from tenure._core.net.routes import STALE_PAUSE_S, Route, Routes
from tenure._core.promises import Promise
from tenure._core.scheduler import Task, Timer
from tenure._types.errors import NotFound, TenureError
from tenure._types.failures import Failure
from tenure._types.records import LeaseKey, Message, Settle
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.link_pb2 import Attach, Delivery, Notice
from tenure_proto.v1.refusal_pb2 import Refusal

_DETACH_TIMEOUT_S = 60.0
"""How long a stopped receiver tries to reach a shard that may have granted it something."""
_WORTH_REROUTING = (Refusal.NOT_FOUND, Refusal.WRONG_SHARD, Refusal.BUSY)


class Process(NamedTuple):
    """Where a client runs, as `consumers` shows it."""

    host: str = ""
    pid: int = 0


class Receiver:
    def __init__(
        self,
        options: WindowOptions,
        settle: Settle,
        routes: Routes,
        links: Links,
        settlements: Settlements,
        random: Random,
        process: Process,
    ) -> None:
        """`settle` is what the messages' settlement methods call."""
        self.scheduler = links.cluster.scheduler
        self.stream, self.group = options.stream, options.group
        self.window = LeaseWindow(options, self.scheduler, settlements, self._share_credit)
        self.changed = self.window.changed
        """Wakes when the buffer or an attachment has changed."""
        self.attachments: dict[int, Attachment] = {}
        """By shard. The one whose last delivery was longest ago is first."""
        self.stopped: Promise[None] = Promise()
        self.error: TenureError | None = None
        """Why it stopped, if it was not told to."""
        self._id = random.randbytes(12).hex()
        self._settle = settle
        self._routes = routes
        self._links = links
        self._random = random
        self._request = Attach(
            stream=self.stream, group=self.group, host=process.host, pid=process.pid
        )
        self._only_shard: int | None = None
        self._once = False
        self._route: Route | None = None
        self._rerouting: Task[None] | None = None
        self._group_existed = False
        """A shard has accepted the group, so a later NOT_FOUND means that it was deleted."""
        self._awaited_alone: LeaseKey | None = None
        """The lease of a record that was released because it must be held alone."""
        self._has_suspects = False
        """When the credit was last shared, a shard had a suspect."""
        self._detach_timer = Timer()

    async def start(
        self, deadline: float, *, shard: int | None = None, lease_ms: int = 0, once: bool = False
    ) -> None:
        """Find or create the group, and begin to attach to its shards or to the one given.

        With `once` and a single shard, the shard detaches by itself after its first grant.
        """
        self._only_shard, self._request.lease_ms, self._once = shard, lease_ms, once

        async def attach(route: Route) -> None:
            self._attach(route)

        await self._routes.attempt(self.stream, self.group, deadline, attach, create=True)

    def room(self) -> int:
        """How many more messages it would accept."""
        return 0 if self.stopped.done() else self.window.free_slots()

    def is_attached(self) -> bool:
        """It has a shard that may yet deliver, or is looking for one."""
        return bool(self.attachments or self._rerouting)

    def wake(self) -> None:
        """Share out the credit again, and wake whoever waits for a change."""
        self.scheduler.soon(self._share_credit)
        self.changed.wake()

    def leave(self, shard: int) -> None:
        """Ask a shard to detach. It may still deliver before it does."""
        self.attachments[shard].leave()
        self._links[shard].demand_soon(self.attachments[shard])

    def stop(self, error: TenureError | None = None) -> None:
        """Take no more, and give back what user code has not seen."""
        if self.stopped.done():
            return
        self.error = error
        self.stopped.set_result(None)
        if self._rerouting is not None and self._rerouting is not self.scheduler.current:
            self._rerouting.cancel()
        self.give_back(self.window.take_all())
        for shard, attachment in list(self.attachments.items()):
            if attachment.ever_sent:
                self.leave(shard)
            else:
                attachment.ended.set_result(None)
        if self.attachments:
            self._detach_timer = self.scheduler.at(
                self.scheduler.now() + _DETACH_TIMEOUT_S, self._detach_all
            )
        self.wake()

    def give_back(self, messages: Iterable[Message]) -> None:
        """Release messages that user code has not seen, unless their group is gone."""
        if isinstance(self.error, NotFound):
            self.window.forget(messages)
        else:
            self.window.release(messages)

    def close(self) -> None:
        """Stop, and retry the messages that user code has seen and left unsettled."""
        self.stop()
        self.window.close(retry=self.error is None)

    async def flushed(self, deadline: float) -> None:
        """After `close`, wait until every shard has detached and answered every settlement."""
        window = self.window
        while (self.attachments or not window.is_empty()) and self.scheduler.now() < deadline:
            await self.scheduler.wait(self.changed.next(), window.emptied.next(), until=deadline)

    def diagnose(self) -> str:
        """Say what holds up the first shard that has not answered."""
        attachments = self.attachments
        slowest = min(attachments, key=lambda shard: attachments[shard].confirmed, default=CATALOG)
        return self._links.cluster.diagnose(slowest)

    def _attach(self, route: Route) -> None:
        # On an earlier route, a shard may have granted something that never arrived.
        self._request.resume, self._route = self._route is not None, route
        if self.stopped.done():
            return
        if self._only_shard is None:
            shards = self._random.sample(route.shard_ids, len(route.shard_ids))
        else:
            route.check_shard(self._only_shard)
            shards = [self._only_shard]
        request = Attach(group_id=route.group_id, once=self._once and len(shards) == 1)
        request.MergeFrom(self._request)
        for shard in shards:
            if shard not in self.attachments:
                attachment = self.attachments[shard] = Attachment(
                    self._id,
                    request,
                    known_leases=partial(self.window.known_leases, shard),
                    deliver=partial(self._deliver, shard),
                    wake=self.wake,
                )
                self._links[shard].attach(attachment)
                attachment.ended.then(partial(self._detached, shard))
        self.wake()

    def _deliver(self, shard: int, delivery: Delivery) -> None:
        key = LeaseKey(self.stream, shard, delivery.lease)
        if key in self.window:
            return
        messages = Message._of_delivery(key, delivery, self._settle)
        # Put the shard last in the order for credit.
        attachment = self.attachments[shard] = self.attachments.pop(shard)
        runs_low = not delivery.resent and attachment.charge(len(messages), delivery.size)
        room = self.room()
        if delivery.alone and self.window.held:
            # If it waited in the buffer, a crash in another job would cost it its last attempt.
            self._awaited_alone, room = key, 0
            attachment.set_busy(True, refused_suspect=True)
            self._links[shard].demand_soon(attachment)
        elif self._awaited_alone is not None and self._awaited_alone.shard == shard:
            self._awaited_alone = None
        self.window.admit(key, delivery, messages, room)
        # Any other delivery takes as many slots as it does credit, so the shares are still right.
        unusual = delivery.resent or delivery.alone or self._has_suspects or len(messages) > room
        if runs_low or unusual:
            self.scheduler.soon(self._share_credit)

    def _share_credit(self) -> None:
        reachable = {
            shard: each for shard, each in self.attachments.items() if self._links[shard].open
        }
        free, held = self.room(), self.window.held
        self._has_suspects = self._awaited_alone is not None or any(
            each.has_suspect for each in reachable.values()
        )
        if self._has_suspects and (source := self._draining_for(reachable)):
            credits = [free if each is source and not held else 0 for each in reachable.values()]
        else:
            credits = share(free, reachable.values())
        size = self.window.free_bytes()
        for shard, credit in zip(reachable, credits, strict=True):
            attachment = reachable[shard]
            if attachment.allow(credit, math.ceil(size / len(reachable))):
                self._links[shard].demand_soon(attachment)
            if attachment.set_busy(held > 0):
                self._links[shard].demand_soon(attachment)

    def _draining_for(self, reachable: dict[int, Attachment]) -> Attachment | None:
        """The shard with a suspect for which this consumer must empty its window, if any."""
        if (alone := self._awaited_alone) is not None:
            source = reachable.get(alone.shard)
            # The shard cannot report the record as work before it has applied the release.
            is_awaited = source is not None and (source.has_work or alone in self.window)
            if source and is_awaited and source.suspects == Notice.SUSPECTS_UNSPECIFIED:
                return source
            self._awaited_alone = None
        for _, attachment in sorted(reachable.items()):
            if attachment.has_suspect:
                return attachment if attachment.suspects == Notice.DRAIN else None
        return None

    def _detached(self, shard: int) -> None:
        attachment = self.attachments.pop(shard)
        failure: Failure | None = attachment.ended.result()
        self._group_existed |= attachment.ever_confirmed
        if not self.attachments:
            self._detach_timer.cancel()
        if failure is not None and not self.stopped.done():
            if failure.reason not in _WORTH_REROUTING:
                self.stop(failure.error())
            elif self._rerouting is None:
                self._rerouting = self.scheduler.background(self._reroute())
        self.wake()

    def _detach_all(self) -> None:
        for attachment in list(self.attachments.values()):
            attachment.ended.set_result(None)

    async def _reroute(self) -> None:
        """After a shard's refusal, ask the catalog if the route is stale or the group gone.

        In a cluster that has replaced the route's own, the group of the same name takes its place.
        """
        assert self._route is not None
        self._group_existed |= any(each.ever_confirmed for each in self.attachments.values())
        cluster_id = self._route.cluster_id
        try:
            route = await self._routes.resolve(
                self.stream, self.group, math.inf, create=not self._group_existed, fresh=True
            )
            if route.same_as(self._route):
                await self.scheduler.wait(until=self.scheduler.now() + STALE_PAUSE_S)
            elif self._group_existed and route.cluster_id == cluster_id:
                raise NotFound
            self._attach(route)
        except NotFound as error:
            replaced = self._links.cluster.id != cluster_id
            fate = "is gone with the cluster that held it" if replaced else "was deleted"
            gone = NotFound(f"group {self.group!r} of stream {self.stream!r} {fate}")
            self.stop(gone if self._group_existed else error)
        except TenureError as error:
            self.stop(error)
        self._rerouting = None
