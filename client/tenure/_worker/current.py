"""The job that is running, and the result and hand-ons that its completion will carry.

A task's result and its `enqueue_on_completion` calls are only noted here. The worker sends them
with the completion, after the middleware has ended, so a commit that fails there publishes nothing.
"""

from contextvars import ContextVar

from tenure._types.arguments import Duration
from tenure._types.outgoing import Completion, Outgoing, prepare_completion
from tenure._types.records import Action, Message, Settle, Settled
from tenure_proto.v1.commands_pb2 import COMPLETE, EXTEND, Verb

_IN_A_BATCH = "a batch has many jobs; use each message's complete(publish=...)"


class RunningJob:
    __slots__ = ("_hand_ons", "_why_no_hand_on", "message", "result")

    def __init__(self, message: Message, is_batch: bool) -> None:
        self.message = message
        self.result: bytes | None = None
        self._hand_ons: dict[str, list[Outgoing]] | None = None
        self._why_no_hand_on = _IN_A_BATCH if is_batch else ""

    def hand_on(self, stream: str, record: Outgoing) -> None:
        if self._why_no_hand_on:
            raise RuntimeError(f"cannot enqueue on completion: {self._why_no_hand_on}")
        if self._hand_ons is None:
            self._hand_ons = {}
        self._hand_ons.setdefault(stream, []).append(record)

    def finish(self) -> Completion | None:
        """Call it once the function has returned. Raises `TooLarge` if it hands on too much."""
        self._why_no_hand_on = "the job's function has returned already"
        if self.result is None and self._hand_ons is None:
            return None
        return prepare_completion(self.result, self._hand_ons)

    def note_settlement(self, verb: Verb) -> None:
        """The job is settling its own message. A completion must not leave its hand-ons behind."""
        if verb == COMPLETE:
            if self._hand_ons is not None:
                raise RuntimeError(
                    "complete() would drop the jobs of enqueue_on_completion; return instead"
                )
            self._why_no_hand_on = "the job has been completed already"
        elif verb != EXTEND:
            self._hand_ons = None


running_job: ContextVar[RunningJob | None] = ContextVar("running_job", default=None)


def current_job(caller: str) -> RunningJob:
    if (job := running_job.get()) is None:
        raise RuntimeError(f"{caller} works only inside a job that a worker is running")
    return job


def current_message() -> Message:
    """Return the message of the job that is running. In a batch that is the first.

    Raises `RuntimeError` outside a job, as when a task is called as a plain function.
    """
    return current_job("current_message").message


def guard_hand_ons(settle: Settle[Settled]) -> Settle[Settled]:
    """Wrap the way that a handler's messages are settled, so that no hand-on is dropped unseen."""

    def guarded(
        message: Message, action: Action, confirm: bool, timeout: Duration | None
    ) -> Settled:
        if (job := running_job.get()) and job.message is message:
            job.note_settlement(action.verb)
        return settle(message, action, confirm, timeout)

    return guarded
