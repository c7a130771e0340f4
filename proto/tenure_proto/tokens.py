"""The text forms of lease ids and settlement tokens. Clients treat both as opaque.

A token names one record of a lease, as LEASE.OFFSET. It is unrelated to a bearer token.
"""

import re
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

from tenure_proto.limits import MAX_OFFSET
from tenure_proto.refusals import RefusedError, invalid, quoted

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


@lru_cache(maxsize=256)  # The tokens of a batch share a few leases.
def parse_lease(lease: str) -> LeaseId:
    match = _LEASE.fullmatch(lease)
    if match is None:
        raise invalid(f"{quoted(lease)} is not a lease that Tenure gave out")
    return LeaseId(*map(int, match.groups(), repeat(16)))


def format_token(lease: str, offset: int) -> str:
    return f"{lease}.{offset}"


def parse_token(token: str) -> tuple[LeaseId, int]:
    """Return the lease and the offset."""
    lease, _, digits = token.partition(".")
    if _OFFSET.fullmatch(digits) and (offset := int(digits)) <= MAX_OFFSET:
        try:
            return parse_lease(lease), offset
        except RefusedError:
            pass
    raise invalid(f"{quoted(token)} is not a token that Tenure gave out")
