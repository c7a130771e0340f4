"""The exit statuses of `tenure`, and the errors that lead to each."""

from enum import IntEnum

from tenure import InvalidArgument, NotFinished, OutcomeUnknown, Unavailable


class Exit(IntEnum):
    """Scripts rely on these numbers."""

    OK = 0
    FAILED = 1
    USAGE = 2
    UNAVAILABLE = 3
    OUTCOME_UNKNOWN = 4
    NOT_FINISHED = 5
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class CommandError(Exception):
    """Ends the command with a one-line message and an exit status."""

    def __init__(self, message: str, status: Exit = Exit.FAILED) -> None:
        super().__init__(message)
        self.status = status


def usage_error(message: str) -> CommandError:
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
        case NotFinished():
            return Exit.NOT_FINISHED
        case KeyboardInterrupt():
            return Exit.INTERRUPTED
    return Exit.FAILED


def partial_failure(error: BaseException, done: str, *, changed: bool) -> CommandError:
    """Make the error for a command that stopped partway. `done` says what it had finished.

    Scripts take UNAVAILABLE and USAGE to mean that nothing changed and that a rerun is safe, so
    those become FAILED once something has `changed`.
    """
    status = status_of(error)
    if changed and status in (Exit.UNAVAILABLE, Exit.USAGE):
        status = Exit.FAILED
    cause = "interrupted" if status is Exit.INTERRUPTED else error
    return CommandError(f"{cause}; {done}", status)
