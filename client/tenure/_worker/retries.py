"""Choosing the settlements for a failed attempt, and logging it.

The delay comes from the handler's backoff, which may be a function of the program's. That can block
or call a client, so it never runs on the client's thread.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tenure._io.side_thread import SideThread
from tenure._io.thread_driver import ThreadDriver
from tenure._types.records import Action, Message
from tenure._worker.failures import FailedAttempt
from tenure._worker.handlers import Handler, default_backoff_ms
from tenure._worker.logs import log
from tenure_proto.v1.commands_pb2 import FAIL, RETRY, RETRY_AFTER

_BACKOFF_PATIENCE_S = 5.0
"""How long `retry_soon` waits for the backoff function, before it uses the default."""

_Delays = dict[int, int]
"""Milliseconds, by the number of attempts. A batch's messages share a delay, jitter included."""


@dataclass(frozen=True, eq=False)
class _Pending:
    messages: list[Message]
    failure: FailedAttempt


class Retries:
    def __init__(
        self, driver: ThreadDriver, handler: Handler, settle: Callable[[Message, Action], None]
    ) -> None:
        self.max_attempts = 0
        """The group's setting when the worker started. Only the log uses it."""
        self._driver = driver
        self._handler = handler
        self._settle = settle
        self._pending: set[_Pending] = set()
        """The failures that wait for the backoff function."""
        self._backoffs = SideThread(f"tenure-{handler.name}-backoff")

    def actions_after(self, messages: list[Message], failure: FailedAttempt) -> list[Action]:
        """Return each message's settlement. This is for the thread that ran the handler."""
        backoff_ms = (lambda attempts: 0) if failure.final else self._handler.backoff_ms
        return self._actions(messages, failure, _delays(messages, backoff_ms))

    def retry_soon(self, messages: list[Message], failure: FailedAttempt) -> None:
        """Settle the messages after a failure that the client's thread has noticed."""
        pending = _Pending(messages, failure)
        self._pending.add(pending)
        retry = partial(self._retry, pending)
        delays = partial(_delays, messages, self._handler.backoff_ms)
        if callable(self._handler.backoff):
            self._backoffs.submit(lambda: self._driver.post(partial(retry, delays())))
            scheduler = self._driver.core.scheduler
            scheduler.at(scheduler.now() + _BACKOFF_PATIENCE_S, partial(retry, None))
        else:
            retry(delays())

    def close(self) -> None:
        for pending in list(self._pending):
            self._retry(pending, None)

    def _retry(self, pending: _Pending, delays: _Delays | None) -> None:
        """Settle the messages, unless that is done. Without `delays`, the default applies."""
        if pending not in self._pending:
            return
        self._pending.remove(pending)
        messages = pending.messages
        if delays is None:
            name = self._handler.name
            log.warning("the backoff of %s has not returned, so the default applies", name)
            delays = _delays(messages, default_backoff_ms)
        actions = self._actions(messages, pending.failure, delays)
        for message, action in zip(messages, actions, strict=True):
            self._settle(message, action)

    def _actions(
        self, messages: list[Message], failure: FailedAttempt, delays: _Delays
    ) -> list[Action]:
        unsettled = next((each for each in messages if not each._settled), None)
        if unsettled is None:
            fate = "it had settled the message already"
        elif failure.final or unsettled.attempts == self.max_attempts:
            fate = "now a dead letter"
        else:
            fate = f"next attempt in {delays[unsettled.attempts] / 1000:.4g} s"
        log.warning(
            "%s failed with %r; %s%s",
            *(self._handler.name_job(messages), failure.reason, fate),
            failure.child_traceback and f"\n{failure.child_traceback}",
            exc_info=failure.error,
        )
        return [_action(failure, delays[each.attempts]) for each in messages]


def _delays(messages: list[Message], backoff_ms: Callable[[int], int]) -> _Delays:
    return {attempts: backoff_ms(attempts) for attempts in {each.attempts for each in messages}}


def _action(failure: FailedAttempt, delay_ms: int) -> Action:
    verb = FAIL if failure.final else RETRY_AFTER if delay_ms else RETRY
    return Action(verb, delay_ms, failure.reason, failure.kept_traceback)
