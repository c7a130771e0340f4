"""Publishing the rows that a relay has leased for one stream.

They go in rounds, and no round has two rows of one key. A stream that is nearly full can refuse a
record and take a smaller one that was sent just after it, so a key's next row is sent only once
the one before is stored.

A failure is either the row's own, and then it is parked and its key goes on without it, or the
stream's, and then the rounds stop.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tenure import Client, InvalidArgument, Outgoing, TenureError, TooLarge, Unsupported
from tenure.contrib._outbox import rows
from tenure.contrib._outbox.rows import StoredRow

_FAULTS_OF_THE_ROW = (InvalidArgument, TooLarge, Unsupported)
_TURN_S = 0.5
"""No further round starts after this long, so that one busy key does not hold up other streams."""
_MAX_ERROR_LENGTH = 1000

_Round = list[tuple[int, Outgoing]]


@dataclass
class Outcome:
    """What became of a stream's rows, by id. Those in none of these were not tried."""

    published: list[int] = field(default_factory=list)
    parked: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """The rows that can never be published as they are, by the text of the error."""
    put_off: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """The rows to try again after a pause, by the text of the error."""

    def tried(self) -> set[int]:
        return set(self.published).union(*self.parked.values(), *self.put_off.values())


def publish(client: Client, stream: str, leased: Sequence[StoredRow], deadline: float) -> Outcome:
    """Publish rows in order. Nothing is sent after `deadline`, a time of `time.monotonic`."""
    outcome = Outcome()
    rounds = _rounds(leased, outcome)
    turn_ends = time.monotonic() + _TURN_S
    for records in rounds:
        _send(client, stream, records, deadline, outcome)
        if outcome.put_off or time.monotonic() > turn_ends:
            break
    return outcome


def _rounds(leased: Sequence[StoredRow], outcome: Outcome) -> list[_Round]:
    rounds: dict[int, _Round] = defaultdict(list)
    earlier: Counter[str | None] = Counter()
    for row in leased:
        try:
            record = rows.decode(row)
        except TenureError as error:
            outcome.parked[_describe(error)].append(row.id)
            continue
        rounds[earlier[record.key]].append((row.id, record))
        if record.key is not None:
            earlier[record.key] += 1
    return list(rounds.values())


def _send(client: Client, stream: str, records: _Round, deadline: float, outcome: Outcome) -> None:
    ids = [row_id for row_id, _ in records]
    if (timeout_s := deadline - time.monotonic()) <= 0:
        outcome.put_off["the relay had too little of its lease left to publish"] += ids
        return
    try:
        client.publish_many(stream, [record for _, record in records], timeout=timeout_s)
    except TenureError as error:
        if not error.results:  # The client itself is at fault, as with a bad address.
            outcome.put_off[_describe(error)] += ids
        for (row_id, record), result in zip(records, error.results, strict=False):
            if not isinstance(result, TenureError):
                outcome.published.append(row_id)
            elif not isinstance(result, _FAULTS_OF_THE_ROW):
                outcome.put_off[_describe(result)].append(row_id)
            elif len(records) == 1:
                outcome.parked[_describe(result)].append(row_id)
            else:  # A shard refuses a batch as a whole, so another record may be to blame.
                _send(client, stream, [(row_id, record)], deadline, outcome)
    else:
        outcome.published += ids


def _describe(error: TenureError) -> str:
    """In ASCII without control characters, which any database and any terminal can take."""
    text = f"{type(error).__name__}: {error}"[:_MAX_ERROR_LENGTH]
    return text.encode("unicode_escape").decode()
