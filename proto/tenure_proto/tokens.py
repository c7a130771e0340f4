"""The text forms of lease ids and settlement tokens. Clients treat both as opaque.

A token names one record of a lease, as LEASE.OFFSET. It is unrelated to a bearer token.
"""

import re
from itertools import repeat
from typing import NamedTuple

from tenure_proto.limits import MAX_OFFSET
from tenure_proto.refusals import invalid, quoted

_LEASE = re.compile(r"([0-9a-f]{1,7})-([0-9a-f]{1,15})-([0-9a-f]{1,15})-([0-9a-f]{1,16})")
_OFFSET = re.compile(r"[0-9]{1,19}")


class LeaseId(NamedTuple):
    shard: int
    group_id: int
    serial: int
    """The lease's number among all that the shard has granted."""
    salt: int
    """Chosen by the granting leader, so that ids stay unique when a restore rewinds `serial`."""

    def __str__(self) -> str:
        return f"{self.shard:x}-{self.group_id:x}-{self.serial:x}-{self.salt:x}"


def parse_lease(lease: str) -> LeaseId:
    match = _LEASE.fullmatch(lease)
    if match is None:
        raise invalid(f"{quoted(lease)} is not a lease that Tenure gave out")
    return LeaseId(*map(int, match.groups(), repeat(16)))


def format_token(lease: str, offset: int) -> str:
    return f"{lease}.{offset}"


def parse_token(token: str) -> tuple[LeaseId, int]:
    """Return the lease and the offset."""
    lease, _, offset = token.partition(".")
    if not (_LEASE.fullmatch(lease) and _OFFSET.fullmatch(offset) and int(offset) <= MAX_OFFSET):
        raise invalid(f"{quoted(token)} is not a token that Tenure gave out")
    return parse_lease(lease), int(offset)
