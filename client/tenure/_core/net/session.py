"""The client's session with one shard, which makes a write safe to send again.

Publishes, settlements and bulk steps are queued here as commands. The session packs them into
writes, numbers the writes in sequence, and keeps each until it is answered. When a link breaks,
the next one resumes the session and sends the unanswered writes again under the same numbers. The
shard remembers the answers that the client has not acknowledged, so it applies each write once and
in order, whichever node leads it.

At most `_MAX_UNANSWERED` writes are in flight. Commands that come meanwhile wait in the queue,
where later callers can still join them. So batches grow with load, and need no timer.

A shard forgets a session that stays idle for long, and then cannot recognise a repeat. A write that
may have been applied in the old session is therefore never sent in the new one: it fails with
`OutcomeUnknown`. A write that certainly was not applied gets a new number.

A shard that was restored from a backup may still know the session, but from an earlier write. It
refuses the next as out of turn, and that ends the session in the same way.
"""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from tenure._core.logs import log
from tenure._core.net.callers import C, Callers, Deadlines
from tenure._core.promises import Callback
from tenure._core.scheduler import Scheduler
from tenure._types.errors import OutcomeUnknown, TenureError
from tenure._types.failures import REPLACED, Failure
from tenure_proto import limits
from tenure_proto.units import MIB
from tenure_proto.v1.commands_pb2 import Answer, Command, Outcome, Write
from tenure_proto.v1.link_pb2 import ClientFrame, Opened
from tenure_proto.v1.refusal_pb2 import Refusal

_MAX_UNANSWERED = 4
_WRITE_BYTES = 2 * MIB
_callers = attrgetter("callers")


class PendingCommand(Callers[C]):
    """One command, from being queued to being answered. Callers may join it until it is `sent`."""

    urgent = False
    """It goes ahead of publishes, so that a queue of those lets no lease lapse."""

    def __init__(self, session: "Session") -> None:
        super().__init__(session.deadlines)
        self.session = session
        self.on_finish: list[Callback] = []
        """Called when it leaves the session: answered, failed or withdrawn."""

    @abstractmethod
    def weight(self) -> tuple[int, int]:
        """Upper bounds on its items and its bytes, which count against the limits of a write."""

    @abstractmethod
    def encode(self, command: Command) -> bool:
        """Fill in the command. Returns False if there is nothing left to send."""

    @abstractmethod
    def answered(self, outcome: Outcome) -> None: ...

    def diagnose(self) -> str:
        return self.session.diagnose()

    def must_wait(self) -> bool:
        """Whether it, and with it the rest of its queue, must wait for an earlier one's answer."""
        return False

    def refused(self, failure: Failure) -> None:
        self.fail(failure.error())

    def abandoned(self) -> None:
        self.session.withdraw(self)

    def finish(self) -> None:
        # The callbacks refer to this command. Dropping them breaks that reference cycle.
        callbacks, self.on_finish = self.on_finish, []
        for callback in callbacks:
            callback()


@dataclass(slots=True)
class _PendingWrite:
    write: Write
    commands: list[PendingCommand[Any]]
    size: int = 0
    attempts: int = 0
    """How many times it was sent and may have been applied."""

    def fail(self, error: TenureError) -> None:
        for command in self.commands:
            command.fail(error)
            command.finish()


class Session:
    def __init__(self, scheduler: Scheduler, diagnose: Callable[[], str], wake: Callback) -> None:
        """`wake` is called whenever the queue changes, or more of it may be sent."""
        self.id = 0
        """0 until the shard has opened a session, and after that has ended."""
        self.max_payload_bytes = limits.MAX_PAYLOAD_BYTES
        self.answers = 0
        """How many writes have been answered."""
        self.deadlines = Deadlines(scheduler)
        self.diagnose = diagnose
        self.urgent: dict[PendingCommand[Any], None] = {}
        """The queued settlements. They are sent before anything in `_ordinary`."""
        self._ordinary: dict[PendingCommand[Any], None] = {}
        self._unanswered: deque[_PendingWrite] = deque()
        self._sequence = 0
        self._wake = wake

    def awaited(self) -> bool:
        """Something is queued, or is unanswered and still matters to somebody."""
        return bool(self.urgent or self._ordinary) or any(
            command.urgent or command.awaited()
            for pending in self._unanswered
            for command in pending.commands
        )

    def unanswered_bytes(self) -> int:
        return sum(pending.size for pending in self._unanswered)

    def submit(self, command: PendingCommand[Any]) -> None:
        (self.urgent if command.urgent else self._ordinary)[command] = None
        self._wake()

    def withdraw(self, command: PendingCommand[Any]) -> None:
        """Take back a command that has not been sent."""
        del (self.urgent if command.urgent else self._ordinary)[command]
        command.finish()
        self._wake()

    def opened(self, opened: Opened) -> list[ClientFrame]:
        """Take up the session that a new link has opened. Returns the writes to send again."""
        self.max_payload_bytes = opened.max_payload_bytes
        if opened.session != self.id:
            self._renumber(opened.session)
        for pending in self._unanswered:
            pending.attempts += 1
        return [ClientFrame(writes=[pending.write]) for pending in self._unanswered]

    def next_frames(self) -> list[ClientFrame]:
        """Make as many writes of queued commands as may be in flight. They count as sent."""
        frames = []
        while self._next_queue() and len(self._unanswered) < _MAX_UNANSWERED:
            # The write is made inside its frame, so that its payloads are not copied there.
            frame = ClientFrame()
            pending = self._pack(frame.writes.add())
            if pending.commands:
                self._number(pending)
                pending.attempts = 1
                # The leader may delay a write that nobody awaits, to commit it with the next.
                # Only a lone write is marked so, or delayed ones could reach `_MAX_UNANSWERED`.
                if len(self._unanswered) == 1 and not any(map(_callers, pending.commands)):
                    frame.unawaited = True
                frames.append(frame)
        return frames

    def answer(self, answer: Answer) -> bool:
        """Hand out the outcomes. Returns False if the session is over, and needs a new link."""
        if not self._unanswered or answer.sequence != self._unanswered[0].write.sequence:
            return True
        if answer.HasField("refused"):
            self._end(Failure.of(answer.refused))
            return False
        self.answers += 1
        commands = self._unanswered.popleft().commands
        for command, outcome in zip(commands, answer.outcomes, strict=True):
            if outcome.HasField("refused"):
                command.refused(Failure.of(outcome.refused))
            else:
                command.answered(outcome)
            command.finish()
        if self.urgent or self._ordinary:
            self._wake()
        return True

    def abort(self, error: TenureError) -> None:
        """Fail every command. Those that were sent have an unknown outcome."""
        self._drop_unanswered(error)
        for command in [*self.urgent, *self._ordinary]:
            command.fail(error)
            self.withdraw(command)

    def start_over(self) -> None:
        """End the session, because another cluster has taken the place of its own.

        Settlements stay queued: a restored lease can still be settled, and no other has its id.
        The other commands are refused, after which publishes are routed afresh.
        """
        self._drop_unanswered(REPLACED.error())
        while self._ordinary:
            command = next(iter(self._ordinary))
            command.refused(REPLACED)
            if command in self._ordinary:
                self.withdraw(command)

    def _drop_unanswered(self, error: TenureError) -> None:
        self.id = 0
        unknown = OutcomeUnknown(f"the request was sent and never answered: {error}")
        while self._unanswered:
            pending = self._unanswered.popleft()
            pending.fail(unknown if pending.attempts else error)

    def _next_queue(self) -> dict[PendingCommand[Any], None] | None:
        """The queue whose first command is to be sent next, if one may be."""
        queue = self.urgent or self._ordinary
        return queue if queue and not next(iter(queue)).must_wait() else None

    def _pack(self, write: Write) -> _PendingWrite:
        """Move commands from the queues into a write, as many as fit and at least one."""
        pending, items = _PendingWrite(write, []), 0
        encoded = write.commands
        while queue := self._next_queue():
            command = next(iter(queue))
            its_items, its_size = command.weight()
            items += its_items
            if pending.commands and (
                pending.size + its_size > _WRITE_BYTES
                or items > limits.MAX_WRITE_ITEMS
                or len(encoded) == limits.MAX_WRITE_COMMANDS
            ):
                break
            del queue[command]
            command.sent = True
            if command.encode(encoded.add()):
                pending.commands.append(command)
                pending.size += its_size
            else:
                del encoded[-1]
                command.take()
                command.finish()
        return pending

    def _number(self, pending: _PendingWrite) -> None:
        pending.write.answered = self._sequence - len(self._unanswered)
        pending.write.sequence = self._sequence = self._sequence + 1
        self._unanswered.append(pending)

    def _end(self, failure: Failure) -> None:
        """The shard has refused the oldest write as a whole, which ends the session."""
        self.id = 0
        # It applies writes in order, so on this link it applied none of the later ones either.
        for pending in self._unanswered:
            pending.attempts -= 1
        if failure.reason == Refusal.INVALID_ARGUMENT:
            # The write is out of sequence. This client skips no number, so the shard lost some.
            log.warning(
                "a shard lacks writes that it had confirmed, as after a restore (%s); "
                "opening a new session",
                failure.message,
            )
        elif failure.reason != Refusal.SESSION_ENDED and not self._unanswered[0].attempts:
            self._unanswered.popleft().fail(failure.error())

    def _renumber(self, session_id: int) -> None:
        """Begin a new session, and carry over the writes that certainly were not applied."""
        self.id, self._sequence = session_id, 0
        left, self._unanswered = self._unanswered, deque()
        unknown = OutcomeUnknown("the session ended before the shard's answer arrived")
        for pending in left:
            if pending.attempts:
                pending.fail(unknown)
            else:
                self._number(pending)
