"""The link to one shard's leader: a gRPC stream that carries the session and every consumer.

A `Link` outlives its streams. It connects when there is something to send or a consumer is
attached, and reconnects, to whichever node leads by then, for as long as that holds. It sends once
a turn, so all that the turn queued travels together.
"""

from functools import partial

from tenure._core.net import stall_detector
from tenure._core.net.attachment import Attachment
from tenure._core.net.leaders import Cluster
from tenure._core.net.session import Session
from tenure._core.promises import Promise, Signal
from tenure._core.scheduler import Task
from tenure._core.transport import LinkCall
from tenure._types.failures import REPLACED, Failure, Fault
from tenure_proto.units import MIB
from tenure_proto.v1.link_pb2 import ClientFrame, Open, ServerFrame

_SLOWEST_BYTES_PER_S = MIB
_MAX_DOUBLINGS = 5
_SEARCH_S = 1.0
"""How often the search for a leader checks that the link is still needed."""


class Link:
    def __init__(self, cluster: Cluster, shard: int) -> None:
        self.shard = shard
        self.open = False
        self.flush_soon = partial(cluster.scheduler.last, self._flush)
        self.session = Session(cluster.scheduler, partial(cluster.diagnose, shard), self.flush_soon)
        self.changed = Signal()
        self.address = ""
        self.ended: Promise[Failure] = Promise()
        """The end of the present stream."""
        self._cluster = cluster
        self._scheduler = cluster.scheduler
        self._attachments: dict[str, Attachment] = {}
        """By consumer."""
        self._demands_due: dict[Attachment, None] = {}
        self._call: LinkCall | None = None
        self._connecting: Task[None] | None = None
        self._frames_received = 0
        self._stalls = 0
        """How many streams in a row opened and then fell silent. A slow transfer looks the same,
        so each one doubles the stall timeout."""

    def attach(self, attachment: Attachment) -> None:
        """Carry a consumer until its attachment ends."""
        self._attachments[attachment.consumer] = attachment
        attachment.ended.then(partial(self._detach, attachment))
        self.flush_soon()

    def demand_soon(self, attachment: Attachment) -> None:
        self._demands_due[attachment] = None
        self.flush_soon()

    def ask_for_answers(self) -> None:
        """Have the leader commit at once the writes that nobody awaited when they were sent."""
        if self.session.awaited():
            self.ping()

    def abort(self, failure: Failure) -> None:
        """Fail every command and end every attachment."""
        self.session.abort(failure.error())
        self._end_attachments(failure)

    def start_over(self) -> None:
        """Carry nothing over to a new cluster that depends on the ids or offsets of the old."""
        self.ended.set_result(Failure(Fault.INTERRUPTED, REPLACED.message))
        self.session.start_over()
        self._end_attachments(REPLACED)

    # The next four, with `address` and `ended`, are what the stall detector watches.

    def awaited(self) -> bool:
        return bool(self._attachments) or self.session.awaited()

    def signs_of_life(self) -> int:
        return self._frames_received

    def ping(self) -> None:
        if self.open:
            self._send(ClientFrame(ping=True))

    def stall_timeout_s(self) -> float:
        transfer_s = self.session.unanswered_bytes() / _SLOWEST_BYTES_PER_S if self.open else 0
        return (stall_detector.TIMEOUT_S + transfer_s) * (1 << min(self._stalls, _MAX_DOUBLINGS))

    def _end_attachments(self, failure: Failure) -> None:
        for attachment in list(self._attachments.values()):
            attachment.ended.set_result(failure)

    def _detach(self, attachment: Attachment) -> None:
        del self._attachments[attachment.consumer]
        self._demands_due.pop(attachment, None)
        self.changed.wake()

    def _flush(self) -> None:
        if self.open:
            self._send_queued()
        elif (self._connecting is None or self._connecting.done()) and self.awaited():
            self._connecting = self._scheduler.background(self._stay_connected())
        self.changed.wake()

    def _send_queued(self) -> None:
        frames = self.session.next_frames()
        # Credit must not overtake the settlements that freed it.
        if self._demands_due and not self.session.urgent:
            due, self._demands_due = self._demands_due, {}
            if demands := [demand for each in due if (demand := each.next_demand())]:
                frames = frames or [ClientFrame()]
                frames[-1].demands.extend(demands)
        for frame in frames:
            self._send(frame)

    def _send(self, frame: ClientFrame) -> None:
        assert self._call is not None
        self._call.send(frame)

    async def _stay_connected(self) -> None:
        cluster, shard = self._cluster, self.shard
        unimplemented_at: set[str] = set()
        while self.awaited():
            endless = bool(self._attachments)
            address = await cluster.find(shard, self._scheduler.now() + _SEARCH_S, endless=endless)
            if address is None:
                continue
            failure = address if isinstance(address, Failure) else await self._run_stream(address)
            if failure.reason is Fault.UNIMPLEMENTED:
                final = cluster.confirm_unimplemented(shard, self.address, "Link", unimplemented_at)
                failure = final or failure
            else:
                unimplemented_at.clear()
            if not failure.retryable:
                self.abort(failure)
            elif self.awaited():
                retry_at = cluster.failed(shard, self.address, failure, endless=endless)
                await self._scheduler.wait(until=retry_at)
            else:
                cluster.invalidate(shard, self.address, failure)

    async def _run_stream(self, address: str) -> Failure:
        """Open one stream, and return why it ended."""
        ended: Promise[Failure] = Promise()
        self.address, self.ended = address, ended
        ended.then(partial(self._set_open, False))
        self._call = self._cluster.transport.link(
            address, partial(self._receive, ended), ended.set_result
        )
        self._send(ClientFrame(open=Open(shard=self.shard, session=self.session.id)))
        try:
            while not ended.done():
                if not self.awaited():
                    await self._scheduler.wait(ended, self.changed.next())
                elif stall := await stall_detector.watch(self._cluster, self.shard, self):
                    self._stalls += self.open
                    ended.set_result(stall)
        finally:
            self.open = False
            self._call.cancel()
            self._call = None
            ended.callbacks.clear()
            ended.set_result(Failure(Fault.INTERRUPTED, "the link was closed"))
        return ended.result()

    def _set_open(self, is_open: bool) -> None:
        self.open = is_open
        for attachment in list(self._attachments.values()):
            attachment.link_changed()

    def _receive(self, ended: Promise[Failure], frame: ServerFrame) -> None:
        if ended.done():
            return
        self._frames_received += 1
        if frame.HasField("opened"):
            self._cluster.served(self.shard, self.address)
            for unanswered in self.session.opened(frame.opened):
                self._send(unanswered)
            self._set_open(True)
            self.flush_soon()
        else:
            self._stalls = 0
        for answer in frame.answers:
            if not self.session.answer(answer):
                ended.set_result(Failure(Fault.INTERRUPTED, "the session has ended"))
                return
        for delivery in frame.deliveries:
            if attachment := self._attachments.get(delivery.consumer):
                attachment.deliver(delivery)
        for notice in frame.notices:
            if attachment := self._attachments.get(notice.consumer):
                attachment.notice(notice)
        self.changed.wake()


class Links(dict[int, Link]):
    """The links by shard, each made when first asked for."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        cluster.on_replaced.append(self._start_over)

    def _start_over(self) -> None:
        for link in list(self.values()):
            link.start_over()

    def __missing__(self, shard: int) -> Link:
        link = self[shard] = Link(self.cluster, shard)
        return link
