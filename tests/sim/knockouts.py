"""Safeguards to take out, one at a time, to show that the simulation notices."""

from tenure_broker import ids
from tenure_broker.sessions import Sessions
from tests.cluster.raft import knockouts as raft

_write = Sessions.write


def _apply_repeats_again(sessions, session_id, write, apply):
    session = sessions._sessions.get(session_id)
    if session is not None and write.sequence <= session.sequence:
        return apply(write)
    return _write(sessions, session_id, write, apply)


KNOCKOUTS = {
    "flush": raft.KNOCKOUTS["flush"],
    "strip_held": raft.KNOCKOUTS["strip_held"],
    "verified_commit": raft.KNOCKOUTS["verified_commit"],
    "fence": raft.KNOCKOUTS["fence"],
    "session_dedupe": (Sessions, "write", _apply_repeats_again),
    "id_dedupe": (ids, "sift", lambda *_: ({}, {})),
}
