"""The commands put together, and every failure turned into one line and an exit status."""

import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from importlib.metadata import version
from typing import Literal

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from tenure import TenureError
from tenure._cli import backup, dead, groups, publish, reading, status, streams, top, wording
from tenure._cli.exits import CommandError, Exit, misuse, status_of
from tenure._cli.options import DEFAULT, Endpoint
from tenure_proto.formats import DamagedError

_EXIT_S = 4.0

app = App(
    name="tenure",
    help="Use and inspect a Tenure cluster.",
    version=lambda: version("tenure"),
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
)
app.command(publish.publish)
app.command(reading.consume)
app.command(reading.tail)
app.command(status.status)
app.command(top.top)
app.command(streams.app)
app.command(groups.app)
app.command(dead.app)
app.command(groups.locate)
app.command(backup.backup)


@app.command
def worker(target: str, /, *, endpoint: Endpoint = DEFAULT) -> int:
    """Run a worker's handlers until SIGTERM or Ctrl-C.

    Parameters
    ----------
    target
        MODULE:NAME of a tenure.Worker, imported from the current directory.
    """
    from tenure._worker import command

    # The handlers' own clients and processes need these as much as the worker does.
    variables = {
        "TENURE_TOKEN": endpoint.token(),
        "TENURE_TLS": "true" if endpoint.tls or endpoint.tls_ca else None,
        "TENURE_TLS_CA": endpoint.tls_ca and str(endpoint.tls_ca.absolute()),
    }
    os.environ.update({name: value for name, value in variables.items() if value})
    return command.run(target, endpoint.address)


@app.command
def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a shell's completion script. For bash: source <(tenure completion bash)."""
    print(app.generate_completion(shell=shell))


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        _require_command(arguments)
        result = app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except UnusedCliTokensError as error:
        extra = ", ".join(map(repr, error.unused_tokens or ()))
        return _complain(f"too many arguments: {extra}; quote a text that has spaces", Exit.USAGE)
    except CycloptsError as error:
        error.verbose = False
        return _complain(" ".join(str(error).split()), Exit.USAGE)
    except (CommandError, TenureError, DamagedError) as error:
        return _complain(str(error), status_of(error))
    except BrokenPipeError:
        return Exit.PIPE_CLOSED
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _complain(f"{where}{error.strerror or error}", Exit.FAILED)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    return result or Exit.OK


def main() -> None:
    if not isinstance(sys.stdout, io.TextIOWrapper):
        sys.exit(_complain("standard output is closed", Exit.FAILED))
    sys.stdout.reconfigure(errors="backslashreplace")
    # So that jobs are given back and drafts removed, as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    exit_status = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:
        # Python would try again as it exits, and then complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    # Python waits for executors' threads, which a worker's interrupted job may have left stuck.
    last_resort = threading.Timer(_EXIT_S, os._exit, [exit_status])
    last_resort.daemon = True
    last_resort.start()
    sys.exit(exit_status)


def _require_command(arguments: Sequence[str]) -> None:
    """A script whose command is missing must not pass for one that did its work."""
    words, (*_, chosen), rest = app.parse_commands(arguments)
    if chosen.default_command is not None or {*app.help_flags, *app.version_flags} & {*rest}:
        return
    if not rest:
        app.help_print(words)
        raise misuse("give one of these commands")
    if rest[0].startswith("-"):
        raise misuse(f"put {rest[0]} after the command")


def _complain(message: str, exit_status: Exit) -> Exit:
    print(f"tenure: {wording.printable(message)}", file=sys.stderr)
    return exit_status
