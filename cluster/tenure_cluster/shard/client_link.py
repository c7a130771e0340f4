"""The leader's end of a client's link: frames in, frames out.

A link is one streaming call from one client to one shard. It carries that client's session and
any number of its consumers. Incoming frames hold writes, which go to the request queue, and
demands, which go to the dispatcher. Outgoing frames hold answers, deliveries and notices.

The link does no I/O. Its driver calls `receive` while `wants_input`, and sends what `take_frame`
returns. The link calls the driver's `wake` when either may have changed, and when it closes.

Deliveries are read from the shard only in `take_frame`, as far as the driver has room for them, and
input stops while too many answers are unsent. So a client that does not read costs little memory.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import TypeAlias

from tenure_broker import Shard
from tenure_cluster.leadership.replies import outcome_unknown
from tenure_cluster.leadership.term import Leadership
from tenure_cluster.security.access import OPEN, Access, Right
from tenure_cluster.shard.admission import Admission
from tenure_cluster.shard.dispatcher import Attachment, Dispatcher
from tenure_cluster.shard.request_queue import NO_SESSION, RequestQueue
from tenure_proto import limits
from tenure_proto.refusals import RefusedError, invalid
from tenure_proto.units import MIB
from tenure_proto.v1.commands_pb2 import Answer
from tenure_proto.v1.link_pb2 import Attach, ClientFrame, Demand, ServerFrame
from tenure_proto.v1.refusal_pb2 import Refusal

MAX_CONSUMERS = 10_000
_MAX_HOST_LENGTH = 255
_FRAME_BYTES = MIB
_CONSUMERS_AT_A_TIME = 256

Hold: TypeAlias = Callable[[int], Callable[[], None]]
"""Given the cost of a write, counts it against the capacity until the result is called."""


class _HeldFrame:
    """Each write keeps its whole frame in memory, so all count until the last is answered."""

    def __init__(self) -> None:
        self._releases: list[Callable[[], None]] = []
        self._holders = 1  # The link, until it has queued every write.

    def add(self, release: Callable[[], None]) -> None:
        self._releases.append(release)
        self._holders += 1

    def close(self) -> None:
        """Each holder calls this once."""
        self._holders -= 1
        if not self._holders:
            for release in self._releases:
                release()


class ClientLinks:
    """The open links of one term, and the parts of the leader that they share."""

    def __init__(
        self,
        leadership: Leadership[Shard],
        requests: RequestQueue,
        dispatcher: Dispatcher,
        admission: Admission,
    ) -> None:
        self.leadership = leadership
        self.requests = requests
        self.dispatcher = dispatcher
        self.admission = admission
        # Here and in the dispatcher, a dict of None is a set whose order is repeatable.
        self._open: dict[ClientLink, None] = {}
        self._by_session: dict[int, ClientLink] = {}

    def __len__(self) -> int:
        return len(self._open)

    def open(
        self, wake: Callable[[], None], access: Access = OPEN, *, strict: bool = False
    ) -> "ClientLink":
        """A delivery's first record may exceed the byte credit, unless the link is `strict`."""
        if self.leadership.redirect is not None:
            raise self.leadership.redirect
        link = ClientLink(self, wake, access, strict)
        self._open[link] = None
        return link

    def bind_session(self, link: "ClientLink", session: int) -> None:
        """A session is on one link at most, so close the one that had it."""
        if earlier := self._by_session.get(session):
            why = "the session has moved to another link"
            earlier.close(RefusedError(Refusal.OUTCOME_UNKNOWN, why))
        self._by_session[session] = link

    def remove(self, link: "ClientLink") -> None:
        del self._open[link]
        self._by_session.pop(link.session, None)

    def close_all(self, redirect: RefusedError) -> None:
        for link in list(self._open):
            link.close_for_retry(redirect)


class ClientLink:
    """One client's session and consumers. A unary poll uses one too, without a session."""

    def __init__(
        self, links: ClientLinks, wake: Callable[[], None], access: Access, strict: bool
    ) -> None:
        self.wake = wake
        self.session = NO_SESSION
        self.is_closed = False
        self.refusal: RefusedError | None = None
        """Why it closed, or None if the client hung up."""
        self._links = links
        self._leadership = links.leadership
        self._requests = links.requests
        self._dispatcher = links.dispatcher
        self._admission = links.admission
        self._access = access
        self._stop_watching = access.watch(self._close_for_new_rights)
        self._strict = strict
        self._frame: ServerFrame | None = None
        self._unanswered = 0
        """Writes whose answers have not been taken yet."""
        self._consumers: dict[str, Attachment] = {}
        self._with_output: dict[Attachment, None] = {}
        """The consumers that may have deliveries or a notice to send."""

    def open_session(self, session: int) -> None:
        """Resume a session, or start one if it is 0 or has ended."""
        if session:
            self._leadership.read(partial(self._resume_session, session))
        else:
            self._requests.open_session(self._session_opened)

    def wants_input(self) -> bool:
        """Whether to read another frame now. If not, ask again after the next `wake`."""
        return not self.is_closed and self._unanswered <= limits.MAX_UNANSWERED_WRITES

    def receive(self, frame: ClientFrame, hold: Hold) -> Iterator[None]:
        """Take in a frame. A long one yields now and then, for the driver to let others run."""
        try:
            if frame.writes and not self.is_closed:
                yield from self._receive_writes(frame, hold)
            limits.check_size("the frame", len(frame.demands), 2 * MAX_CONSUMERS, "demands")
            for number, demand in enumerate(frame.demands, 1):
                self.receive_demand(demand)
                if number % _CONSUMERS_AT_A_TIME == 0:
                    yield
        except RefusedError as error:
            self.close(error)
            return
        if frame.ping and not self.is_closed:
            self._requests.stop_lingering()
            self._next_frame()  # Any frame answers a ping, even an empty one.

    @property
    def has_output(self) -> bool:
        return self._frame is not None or bool(self._with_output)

    def delivery_bytes(self) -> int:
        """The room that `take_frame` needs for the next deliveries."""
        size = 0
        for attachment in islice(self._with_output, _CONSUMERS_AT_A_TIME):
            for each in self._dispatcher.unsent_sizes(attachment):
                if size and size + each > _FRAME_BYTES:
                    return size
                size += each
        return size

    def take_frame(self, room: int | None) -> ServerFrame | None:
        """`room` is what `delivery_bytes` has just said, or None to hold the deliveries back."""
        if self.is_closed or (self._frame is None and (room is None or not self._with_output)):
            return None
        frame, self._frame = self._frame or ServerFrame(), None
        self._unanswered -= len(frame.answers)
        if room is not None:
            self._collect(frame, room or 1)  # With no room, even expired leases would stay queued.
        return frame

    def _collect(self, frame: ServerFrame, room: int) -> None:
        for attachment in list(islice(self._with_output, _CONSUMERS_AT_A_TIME)):
            room = self._dispatcher.collect(attachment, frame, room)
            # A consumer with more to send goes to the back, so that all take turns.
            del self._with_output[attachment]
            if attachment.unsent:
                self._with_output[attachment] = None
            elif (notice := attachment.take_notice()) is not None:
                frame.notices.append(notice)
                if notice.detached:
                    del self._consumers[attachment.consumer]
            if room <= 0:
                break

    def close(self, refusal: RefusedError | None = None) -> None:
        if self.is_closed:
            return
        self.is_closed, self.refusal = True, refusal
        self._stop_watching()
        self._links.remove(self)
        for attachment in self._consumers.values():
            self._dispatcher.remove(attachment)
        self.wake()

    def close_for_retry(self, refusal: RefusedError) -> None:
        """Close with the refusal, or with OUTCOME_UNKNOWN if a write or a grant is unanswered.

        A redirect or BUSY tells the client that nothing took effect, which is then not certain.
        """
        has_open_work = self._unanswered > 0 or any(
            map(self._dispatcher.has_open_grant, self._consumers.values())
        )
        if has_open_work and refusal.reason == Refusal.BUSY:
            refusal = RefusedError(Refusal.OUTCOME_UNKNOWN, refusal.message)
        elif has_open_work:
            refusal = outcome_unknown()
        self.close(refusal)

    def _close_for_new_rights(self) -> None:
        """The client opens another link, on which everything is checked again."""
        why = f"token {self._access.name!r} has changed"
        self.close(RefusedError(Refusal.OUTCOME_UNKNOWN, why))

    def _next_frame(self) -> ServerFrame:
        """The frame that `take_frame` will return, to add to."""
        if self._frame is None:
            self._frame = ServerFrame()
            self.wake()
        return self._frame

    # The session.

    def _resume_session(self, session: int, refusal: RefusedError | None) -> None:
        if refusal is not None:
            self.close(refusal)
        elif self._leadership.replica.machine.has_session(session):
            self._session_opened(session)
        else:
            self._requests.open_session(self._session_opened)

    def _session_opened(self, session: int | RefusedError) -> None:
        if isinstance(session, RefusedError):
            self.close_for_retry(session)
        elif not self.is_closed:
            self._links.bind_session(self, session)
            self.session = session
            opened = self._next_frame().opened
            opened.session = session
            opened.max_payload_bytes = self._admission.policy.max_payload_bytes

    def _receive_writes(self, frame: ClientFrame, hold: Hold) -> Iterator[None]:
        if not self.session:
            raise invalid("wait for `opened` before writing")
        limits.check_size("the frame", len(frame.writes), limits.MAX_UNANSWERED_WRITES, "writes")
        with closing(_HeldFrame()) as held:
            for number, write in enumerate(frame.writes):
                if number:
                    yield
                if self.is_closed:
                    return
                reply = partial(self._answer, held)
                cost = self._requests.write(
                    self.session, write, reply, self._access, unawaited=frame.unawaited
                )
                self._unanswered += 1
                held.add(hold(cost.bytes))

    def _answer(self, held: _HeldFrame, answer: Answer | RefusedError) -> None:
        held.close()
        if answer is self._requests.redirect:
            self._unanswered -= 1  # It was never proposed. The link is about to be closed.
        elif isinstance(answer, RefusedError):
            self.close(answer)
        elif not self.is_closed:
            self._next_frame().answers.append(answer)

    # Consumers.

    def receive_demand(self, demand: Demand) -> None:
        if self.is_closed:
            return
        attaching = demand.HasField("attach")
        attachment = self._attach(demand) if attaching else self._consumers.get(demand.consumer)
        if attachment is not None:
            self._dispatcher.set_credit(attachment, demand)
        if demand.detach and self._unanswered:
            self._requests.stop_lingering()  # A consumer that closes waits for its completions.

    def _attach(self, demand: Demand) -> Attachment:
        consumer = demand.consumer
        if not 0 < len(consumer.encode()) <= limits.MAX_CONSUMER_BYTES:
            raise invalid(f"a consumer's id must have 1 to {limits.MAX_CONSUMER_BYTES} bytes")
        if consumer in self._consumers:
            raise invalid(f"consumer {consumer!r} is already attached")
        limits.check_size("the link", len(self._consumers) + 1, MAX_CONSUMERS, "consumers")
        once = demand.attach.once or demand.detach
        attachment = Attachment(consumer, _copy(demand.attach), self._wake_for, self._strict, once)
        self._consumers[consumer] = attachment
        try:
            self._access.require(Right.CONSUME, demand.attach.stream)
            self._admission.check_attach(demand.attach)
        except RefusedError as error:
            attachment.end(error.to_proto())
        else:
            # ReadIndex first, or a deposed leader could report that the group is empty or gone.
            join = partial(self._join_group, attachment, demand.attach.known_leases)
            self._leadership.read(join)
        return attachment

    def _join_group(
        self, attachment: Attachment, known_leases: Iterable[str], refusal: RefusedError | None
    ) -> None:
        if refusal is not None:
            self.close_for_retry(refusal)
        elif not self.is_closed:
            self._dispatcher.attach(attachment, known_leases)

    def _wake_for(self, attachment: Attachment) -> None:
        self._with_output[attachment] = None
        self.wake()


def _copy(attach: Attach) -> Attach:
    """Copy it out of its frame: a reference would keep the whole frame in memory."""
    return Attach(
        # A longer name is refused, but the consumer is kept until the client reads that.
        stream=attach.stream[: limits.MAX_NAME_LENGTH],
        group=attach.group[: limits.MAX_NAME_LENGTH],
        group_id=attach.group_id,
        lease_ms=attach.lease_ms,
        resume=attach.resume,
        host=attach.host[:_MAX_HOST_LENGTH],
        pid=attach.pid,
    )
