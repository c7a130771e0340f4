"""Tenure's Python library: `AsyncClient` for asyncio, the blocking `Client`, and `Worker`."""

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
from tenure._worker.app import Worker
from tenure._worker.handlers import Fail

__all__ = [
    "AsyncClient",
    "Client",
    "Conflict",
    "DeadLetter",
    "Fail",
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
    "Worker",
]

# A traceback should show the name that users catch.
for _error in (Fail, TenureError, *TenureError.__subclasses__()):
    _error.__module__ = __name__
