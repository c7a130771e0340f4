"""The bounds on what callers can make one gateway hold, or wait for."""

from tenure_proto.units import KIB, MIB

MAX_CONNECTIONS = 10_000
"""Also the most requests under way, since a write goes on after its caller has hung up."""
MAX_HEAD_BYTES = 64 * KIB
"""The dashboard puts a reason of up to 4 KiB, percent-encoded, in URLs and so in Referer."""
MAX_HEADERS = 128
BODY_BUDGET_BYTES = 64 * MIB
"""For the bodies of all requests under way, unless two of the largest need more."""
SMALL_BODY_BYTES = 8 * KIB
"""Bodies up to this size are outside the budget, so uploads cannot shut out polls and settles."""

WAITING_SHARE = 0.5
"""The share of connections that long polls and subscriptions may hold. The rest stay free."""
WAITING_SHARE_PER_TOKEN = 0.4

MAX_CLIENTS = 256
MAX_UNPROVEN_CLIENTS = 32
"""Those whose token no node has accepted yet."""

IDLE_TIMEOUT_S = 75.0
"""For a request's head to arrive, or a reply to be read. Balancers reuse a connection for 60 s."""
BODY_TIMEOUT_S = 30.0
CLOSING_TIMEOUT_S = 2.0
"""Replaces the two timeouts above on a refused connection, and while the gateway stops."""

MAX_LOG_RECORDS_PER_MINUTE = 100
