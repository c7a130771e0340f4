"""Errors as RFC 9457 problem details, each with the protocol's reason."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Self

from starlette.responses import JSONResponse

from tenure._api.stateless.repeats import RepeatDeclined
from tenure._types import errors
from tenure_proto.v1.refusal_pb2 import Refusal

MEDIA_TYPE = "application/problem+json"

STATUSES: dict[int, HTTPStatus] = {
    Refusal.INVALID_ARGUMENT: HTTPStatus.BAD_REQUEST,
    Refusal.WRONG_SHARD: HTTPStatus.BAD_REQUEST,
    Refusal.UNAUTHENTICATED: HTTPStatus.UNAUTHORIZED,
    Refusal.PERMISSION_DENIED: HTTPStatus.FORBIDDEN,
    Refusal.NOT_FOUND: HTTPStatus.NOT_FOUND,
    Refusal.TRIMMED: HTTPStatus.GONE,
    Refusal.CONFLICT: HTTPStatus.CONFLICT,
    Refusal.NO_DURABLE_STORAGE: HTTPStatus.CONFLICT,
    Refusal.TOO_LARGE: HTTPStatus(413),
    Refusal.STREAM_FULL: HTTPStatus.INSUFFICIENT_STORAGE,
    Refusal.DISK_FULL: HTTPStatus.INSUFFICIENT_STORAGE,
    Refusal.UNSUPPORTED: HTTPStatus.NOT_IMPLEMENTED,
    Refusal.NO_LEADER: HTTPStatus.SERVICE_UNAVAILABLE,
    Refusal.BUSY: HTTPStatus.SERVICE_UNAVAILABLE,
    # Not 503, which balancers and retry policies take as safe to repeat.
    Refusal.OUTCOME_UNKNOWN: HTTPStatus.GATEWAY_TIMEOUT,
}
_REASONS: dict[type[errors.TenureError], int] = {
    errors.InvalidArgument: Refusal.INVALID_ARGUMENT,
    errors.PermissionDenied: Refusal.PERMISSION_DENIED,
    errors.NotFound: Refusal.NOT_FOUND,
    errors.Conflict: Refusal.CONFLICT,
    errors.NoDurableStorage: Refusal.NO_DURABLE_STORAGE,
    errors.TooLarge: Refusal.TOO_LARGE,
    errors.StreamFull: Refusal.STREAM_FULL,
    errors.Unsupported: Refusal.UNSUPPORTED,
    errors.Unavailable: Refusal.NO_LEADER,
    errors.OutcomeUnknown: Refusal.OUTCOME_UNKNOWN,
}
"""For an error that the client raised by itself, with no refusal from a node."""
_HEADERS: dict[int, dict[str, str]] = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


class Problem(Exception):
    """A request that was not carried out. Except with OUTCOME_UNKNOWN, nothing was changed."""

    def __init__(self, reason: int, detail: str, status: int | None = None) -> None:
        """`reason` is one of `Refusal`'s. Give a `status` where HTTP has a more exact one."""
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.status = HTTPStatus(status or STATUSES[reason])
        self.results: Sequence[Mapping[str, object]] = ()
        """For a request of several items: what became of each."""
        self.declined = False
        """For a record of a repeat: it was not sent, and no later repeat would be."""

    @classmethod
    def of(cls, error: errors.TenureError | Self) -> Self:
        if not isinstance(error, errors.TenureError):
            return error
        if error._refusal in STATUSES:
            return cls(error._refusal, str(error))
        problem = cls(_REASONS.get(type(error), Refusal.OUTCOME_UNKNOWN), str(error))
        problem.declined = isinstance(error, RepeatDeclined)
        return problem

    def body(self) -> dict[str, object]:
        return {
            "title": self.status.phrase,
            "status": self.status.value,
            "reason": Refusal.Reason.Name(self.reason),
            "detail": self.detail.encode(errors="backslashreplace").decode(),
            **({"results": self.results} if self.results else {}),
            **({"declined": True} if self.declined else {}),
        }

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, _HEADERS.get(self.status), MEDIA_TYPE)
