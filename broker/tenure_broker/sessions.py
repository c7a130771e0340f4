"""Client sessions, as in section 6.3 of the Raft dissertation: each write is applied once.

A client numbers its writes within a session, and after a lost connection sends the unanswered
ones again. The shard applies only the next number. It keeps the answers that the client may not
have seen, and gives a repeat the same answer as the first time.
"""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2b

from tenure_broker.storage.schema import SESSIONS
from tenure_broker.storage.store import Store
from tenure_proto.limits import MAX_UNANSWERED_WRITES
from tenure_proto.units import MIB, MINUTE_MS
from tenure_proto.v1.commands_pb2 import Answer, Write
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.state_pb2 import SessionState, ShardState

IDLE_MS = 10 * MINUTE_MS
MAX_SESSIONS = 16_384
MAX_ANSWER_BYTES = 8 * MIB
MAX_SESSION_ANSWER_BYTES = MIB
"""A session's oldest answers are forgotten past this, but never its newest."""
_ANSWER_BYTES = 48
"""What a kept answer takes beside its encoding."""
_MAX_ENDED_PER_ENTRY = 1024


@dataclass(slots=True)
class _Session:
    sequence: int
    answers: list[bytes]
    """The encoded answers to the last few writes, ending with number `sequence`."""
    used_ms: int
    use: int
    """`ShardState.session_uses` at its last use, which restores the LRU order at a restart."""
    answer_bytes: int

    @staticmethod
    def from_state(state: SessionState) -> "_Session":
        answers = list(state.answers)
        answer_bytes = sum(map(len, answers)) + _ANSWER_BYTES * len(answers)
        return _Session(state.sequence, answers, state.used_ms, state.use, answer_bytes)


class Sessions:
    def __init__(self, store: Store, shard: ShardState) -> None:
        self._store = store
        self._shard = shard
        stored = {key: SessionState.FromString(value) for (key,), value in store.rows(SESSIONS)}
        self._sessions = OrderedDict(
            (session_id, _Session.from_state(stored[session_id]))
            for session_id in sorted(stored, key=lambda each: stored[each].use)
        )
        """Least recently used first."""
        self._answer_bytes = sum(session.answer_bytes for session in self._sessions.values())
        self.unsaved: set[int] = set()

    def __contains__(self, session_id: int) -> bool:
        return session_id in self._sessions

    def open(self) -> int:
        session_id = 0
        while not session_id or session_id in self._sessions:
            self._shard.session_uses += 1
            seed = b"%d %d" % (self._shard.session_salt, self._shard.session_uses)
            session_id = int.from_bytes(blake2b(seed, digest_size=8).digest()) >> 1
        self._sessions[session_id] = _Session.from_state(SessionState())
        self._use(session_id)
        return session_id

    def write(self, session_id: int, write: Write, apply: Callable[[Write], Answer]) -> Answer:
        """Apply a write if it is its session's next, or else answer without applying it."""
        if session_id not in self._sessions:
            return _refuse(write, Refusal.SESSION_ENDED, "the session has ended")
        session = self._use(session_id)
        behind = session.sequence - write.sequence
        if behind < -1 or not write.sequence:
            message = f"write {write.sequence} is out of turn; the next is {session.sequence + 1}"
            return _refuse(write, Refusal.INVALID_ARGUMENT, message)
        if behind >= len(session.answers):
            message = f"write {write.sequence} was applied, but its answer is no longer kept"
            return _refuse(write, Refusal.OUTCOME_UNKNOWN, message)
        if behind >= 0:
            return Answer.FromString(session.answers[-1 - behind])
        answer = apply(write)
        self._keep(session, answer, unanswered=write.sequence - write.answered)
        return answer

    def evict(self) -> None:
        """End the least recently used sessions, while they are idle or a bound is exceeded."""
        idle_ended = 0
        while self._sessions:
            session_id, oldest = next(iter(self._sessions.items()))
            if len(self._sessions) <= MAX_SESSIONS and self._answer_bytes <= MAX_ANSWER_BYTES:
                is_idle = self._shard.time_ms - oldest.used_ms >= IDLE_MS
                if not is_idle or idle_ended == _MAX_ENDED_PER_ENTRY:
                    return
                idle_ended += 1
            self._answer_bytes -= self._sessions.pop(session_id).answer_bytes
            self.unsaved.discard(session_id)
            self._store.delete(SESSIONS, (session_id,))

    def save(self) -> None:
        for session_id in self.unsaved:
            session = self._sessions[session_id]
            state = SessionState(
                sequence=session.sequence,
                answers=session.answers,
                used_ms=session.used_ms,
                use=session.use,
            )
            self._store.put(SESSIONS, (session_id,), state.SerializeToString())
        self.unsaved.clear()

    def _use(self, session_id: int) -> _Session:
        self._shard.session_uses += 1
        self._sessions.move_to_end(session_id)
        self.unsaved.add(session_id)
        session = self._sessions[session_id]
        session.used_ms, session.use = self._shard.time_ms, self._shard.session_uses
        return session

    def _keep(self, session: _Session, answer: Answer, unanswered: int) -> None:
        answers, encoded = session.answers, answer.SerializeToString()
        size = session.answer_bytes + len(encoded) + _ANSWER_BYTES
        most = min(unanswered, MAX_UNANSWERED_WRITES)
        while answers and (len(answers) >= most or size > MAX_SESSION_ANSWER_BYTES):
            size -= len(answers.pop(0)) + _ANSWER_BYTES
        answers.append(encoded)
        self._answer_bytes += size - session.answer_bytes
        session.sequence += 1
        session.answer_bytes = size


def _refuse(write: Write, reason: Refusal.Reason, message: str) -> Answer:
    return Answer(sequence=write.sequence, refused=Refusal(reason=reason, message=message))
