"""Tenure's Python clients: `AsyncClient` for asyncio, and the blocking `Client`."""

from tenure._async_client import AsyncClient
from tenure._blocking_client import Client
from tenure._errors import (
    Conflict,
    InvalidArgument,
    LeaseLost,
    NoDurableStorage,
    NotFound,
    OutcomeUnknown,
    PermissionDenied,
    StreamFull,
    TenureError,
    TooLarge,
    Unavailable,
)
from tenure._outgoing import Outgoing
from tenure._records import Message, Record
from tenure._results import (
    DeadLetter,
    GroupInfo,
    Ledger,
    Location,
    NodeStatus,
    Receipt,
    ShardStatus,
    State,
    Status,
    StreamInfo,
)

__all__ = [
    "AsyncClient",
    "Client",
    "Conflict",
    "DeadLetter",
    "GroupInfo",
    "InvalidArgument",
    "LeaseLost",
    "Ledger",
    "Location",
    "Message",
    "NoDurableStorage",
    "NodeStatus",
    "NotFound",
    "OutcomeUnknown",
    "Outgoing",
    "PermissionDenied",
    "Receipt",
    "Record",
    "ShardStatus",
    "State",
    "Status",
    "StreamFull",
    "StreamInfo",
    "TenureError",
    "TooLarge",
    "Unavailable",
]

# A traceback should show the name that users catch.
for _error in (TenureError, *TenureError.__subclasses__()):
    _error.__module__ = __name__
