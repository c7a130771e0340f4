"""How the command ends."""

from enum import IntEnum

from tenure import InvalidArgument, OutcomeUnknown, Unavailable


class Exit(IntEnum):
    """Scripts rely on these numbers."""

    OK = 0
    FAILED = 1
    USAGE = 2
    UNAVAILABLE = 3
    OUTCOME_UNKNOWN = 4
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class CommandError(Exception):
    """Ends the command with one line and a status."""

    def __init__(self, message: str, status: Exit = Exit.FAILED) -> None:
        super().__init__(message)
        self.status = status


def misuse(message: str) -> CommandError:
    return CommandError(message, Exit.USAGE)


def status_of(error: BaseException) -> Exit:
    match error:
        case CommandError():
            return error.status
        case InvalidArgument():
            return Exit.USAGE
        case Unavailable():
            return Exit.UNAVAILABLE
        case OutcomeUnknown():
            return Exit.OUTCOME_UNKNOWN
        case KeyboardInterrupt():
            return Exit.INTERRUPTED
    return Exit.FAILED


def cut_short(error: BaseException, done: str, *, changed: bool) -> CommandError:
    """The error for work that stopped part of the way, which says how far it came."""
    status = status_of(error)
    if changed and status in (Exit.UNAVAILABLE, Exit.USAGE):
        status = Exit.FAILED  # A script may take those two to mean that it can start again.
    cause = "interrupted" if status is Exit.INTERRUPTED else error
    return CommandError(f"{cause}; {done}", status)
