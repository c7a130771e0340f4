"""`tenure consume`."""

import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

from tenure import Client, Message, Record
from tenure._api.new_groups import ensure_group
from tenure._cli import output, pipes, records
from tenure._cli.options import DEFAULT, DURATION, Connection, Count, Duration, Json, Raw
from tenure._display import formatting
from tenure._types import arguments

_JOBS_PER_POLL = 32
_RENEWALS_PER_LEASE = 3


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
        How long jobs stay leased if this command is killed. Default: 30s.
    """
    arguments.check_group(stream, group)
    arguments.lease_ms("lease", lease)
    line = records.as_line(json=json, raw=raw)
    left, wait_s = limit or sys.maxsize, math.inf if wait is None else wait
    with connection.client() as client:
        _ensure_group(client, stream, group, wait_s)
        while left and (
            jobs := client.poll(
                stream, group, limit=min(left, _JOBS_PER_POLL), wait=wait_s, lease=lease
            )
        ):
            _deliver(client, jobs, line, lease)
            left -= len(jobs)


def _ensure_group(client: Client, stream: str, group: str, wait_s: float) -> None:
    """Create the group if need be, and say so. It waits for the cluster as long as a poll would."""

    def say(news: object) -> None:
        output.complain(str(news))

    if created := client._driver().run(
        lambda core: ensure_group(core, stream, group, core.deadline(None) + wait_s, announce=say)
    ):
        say(created)


def _deliver(
    client: Client, jobs: list[Message], line: Callable[[Record], bytes], lease_s: float
) -> None:
    """Print the jobs. Complete those that the reader has taken, and release the rest."""
    written = 0
    try:
        with _renewed(jobs, lease_s):
            for job in jobs:
                pipes.write_and_wait(line(job))
                written += 1
    finally:
        for job in jobs[written:]:
            job.release(confirm=False)
        if lost := client.complete_many(jobs[:written]):
            jobs_lost = formatting.counted(len(lost), "job")
            output.complain(f"lost the lease on {jobs_lost}, which may come again")


@contextmanager
def _renewed(jobs: list[Message], lease_s: float) -> Iterator[None]:
    """Extend the leases from a thread, since a slow reader can block a write for any time."""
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
