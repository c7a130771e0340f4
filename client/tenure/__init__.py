"""Tenure's Python library: `AsyncClient` for asyncio, the blocking `Client`, and `Worker`.

Programs import only from here and from `contrib`. Inside, each layer imports only those below it:

    _cli/       the `tenure` command
    _web/       the gateway: the HTTP API and the dashboard
    contrib/    Celery, Django and SQLAlchemy, which programs import by name
    _worker/    running handlers and typed tasks
    _display/   showing figures to people, and reading what they type
    _api/       the two clients, and the calls that they share
    _io/        driving the core over gRPC, from an event loop or from a thread
    _core/      publishing, consuming and finding leaders, without I/O
    _types/     arguments, results and errors
"""

from tenure._api.async_client import AsyncClient, AsyncIteration
from tenure._api.client import Client, Iteration
from tenure._api.options import PublishOptions
from tenure._types.arguments import Duration
from tenure._types.errors import (
    Conflict,
    InvalidArgument,
    JobFailed,
    LeaseLost,
    NoDurableStorage,
    NotFinished,
    NotFound,
    OutcomeUnknown,
    PermissionDenied,
    StreamFull,
    TenureError,
    TooLarge,
    Unavailable,
    Unsupported,
)
from tenure._types.outgoing import JobOptions, Outgoing, Payload
from tenure._types.records import AsyncMessage, BlockingMessage, Job, Message, Record
from tenure._types.results import (
    ConsumerInfo,
    DeadLetter,
    DeadReason,
    GroupInfo,
    Ledger,
    Location,
    Move,
    NodeState,
    NodeStatus,
    Receipt,
    Schedule,
    ShardStatus,
    Start,
    State,
    Status,
    StreamInfo,
)
from tenure._worker.clients import current_client
from tenure._worker.current import current_message
from tenure._worker.failures import Fail
from tenure._worker.handlers import Backoff, HandlerFunction
from tenure._worker.tasks.job_handle import JobHandle
from tenure._worker.tasks.task import AsyncTask, Task, TaskDecorator, TaskOptions
from tenure._worker.worker import Worker

__all__ = [
    "AsyncClient",
    "AsyncIteration",
    "AsyncMessage",
    "AsyncTask",
    "Backoff",
    "BlockingMessage",
    "Client",
    "Conflict",
    "ConsumerInfo",
    "DeadLetter",
    "DeadReason",
    "Duration",
    "Fail",
    "GroupInfo",
    "HandlerFunction",
    "InvalidArgument",
    "Iteration",
    "Job",
    "JobFailed",
    "JobHandle",
    "JobOptions",
    "LeaseLost",
    "Ledger",
    "Location",
    "Message",
    "Move",
    "NoDurableStorage",
    "NodeState",
    "NodeStatus",
    "NotFinished",
    "NotFound",
    "OutcomeUnknown",
    "Outgoing",
    "Payload",
    "PermissionDenied",
    "PublishOptions",
    "Receipt",
    "Record",
    "Schedule",
    "ShardStatus",
    "Start",
    "State",
    "Status",
    "StreamFull",
    "StreamInfo",
    "Task",
    "TaskDecorator",
    "TaskOptions",
    "TenureError",
    "TooLarge",
    "Unavailable",
    "Unsupported",
    "Worker",
    "current_client",
    "current_message",
]

# A traceback should show the name that users catch.
for _error in (Fail, TenureError, *TenureError.__subclasses__()):
    _error.__module__ = __name__
