"""`tenure consume` and `tenure tail`."""

import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Annotated

from cyclopts import Parameter

from tenure import Client, Message, Record
from tenure._cli import pipes, records, wording
from tenure._cli.options import DEFAULT, DURATION, Connection, Count, Duration, Json, StartAt

_JOBS_PER_POLL = 32
_RENEWALS_PER_LEASE = 3

Raw = Annotated[bool, Parameter(help="Write each payload's exact bytes, and a newline.")]


def consume(
    stream: str,
    group: str,
    /,
    *,
    limit: Count = None,
    wait: Duration = None,
    lease: Annotated[float, DURATION] = 30.0,
    raw: Raw = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Take a group's jobs and print them, one a line. Each is completed once it is written out.

    Parameters
    ----------
    limit
        Stop after this many.
    wait
        Stop when no job has come for this long; 0 takes what is Ready. Default: never.
    lease
        How long jobs stay held if this command is killed. Default: 30s.
    """
    line = records.as_line(json=json, raw=raw)
    left, wait_s = limit or sys.maxsize, math.inf if wait is None else wait
    with connection.client() as client:
        while left and (
            jobs := client.poll(
                stream, group, limit=min(left, _JOBS_PER_POLL), wait=wait_s, lease=lease
            )
        ):
            _deliver(client, jobs, line, lease)
            left -= len(jobs)


def tail(
    stream: str,
    /,
    *,
    start: StartAt = None,
    follow: Annotated[bool, Parameter(negative="--no-follow")] = True,
    limit: Count = None,
    raw: Raw = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Print a stream's records as they come, one a line. No group is affected.

    Parameters
    ----------
    start
        new, beginning, a time, an age such as 2h, or SHARD:OFFSET,... Default: new, or with
        --no-follow beginning.
    follow
        With --no-follow, stop at the stream's present end.
    limit
        Stop after this many.
    """
    line = records.as_line(json=json, raw=raw)
    with connection.client() as client:
        read = client.subscribe if follow else client.replay
        with read(stream, start=start or ("new" if follow else "beginning")) as found:
            for record in islice(found, limit):
                pipes.write(line(record))


def _deliver(
    client: Client, jobs: list[Message], line: Callable[[Record], bytes], lease_s: float
) -> None:
    written = 0
    try:
        with _renewed(jobs, lease_s):
            for job in jobs:
                pipes.hand_over(line(job))
                written += 1
    finally:
        for job in jobs[written:]:
            job.release(confirm=False)
        if lost := client.complete_many(jobs[:written]):
            jobs_lost = wording.counted(len(lost), "job")
            print(f"tenure: lost the lease on {jobs_lost}, which may come again", file=sys.stderr)


@contextmanager
def _renewed(jobs: list[Message], lease_s: float) -> Iterator[None]:
    """Keep the leases alive, however slow the reader is."""
    done = threading.Event()

    def renew() -> None:
        while not done.wait(lease_s / _RENEWALS_PER_LEASE):
            for job in jobs:
                job.extend(lease_s, confirm=False)

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
