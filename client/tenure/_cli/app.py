"""The entry point of `tenure`. It turns every failure into one line and an exit status."""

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
from tenure._cli import output
from tenure._cli.commands import (
    backup,
    cluster,
    consume,
    dead,
    groups,
    jobs,
    nodes,
    publish,
    relay,
    schedules,
    status,
    streams,
    tail,
    top,
    web,
    workers,
)
from tenure._cli.exits import CommandError, Exit, status_of, usage_error
from tenure._cli.options import DEFAULT, ConnectionOptions
from tenure_proto._options import describe_mistake
from tenure_proto.formats import DamagedError

_EXIT_TIMEOUT_S = 4.0
_NEVER_SUGGESTED = (
    *("cancel", "delete", "discard", "purge", "remove", "seek", "--lost", "--yes", "-y"),
    *("consume", "pause", "redrive", "reschedule", "resume"),
)
"""A typo is never corrected to these: they destroy, complete, stop or start work."""

app = App(
    name="tenure",
    help="Use and inspect a Tenure cluster.",
    version=lambda: version("tenure"),
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
)
app.command(publish.publish)
app.command(consume.consume)
app.command(tail.tail)
app.command(status.status)
app.command(top.top)
_COMMAND_GROUPS = [each.app for each in (streams, groups, jobs, dead, schedules, nodes, cluster)]
for _group in _COMMAND_GROUPS:
    app.command(_group)
app.command(workers.workers)
app.command(jobs.locate)
app.command(backup.backup)
app.command(relay.relay)
app.command(web.web)


@app.command
def worker(
    target: str,
    /,
    *,
    only: list[str] | None = None,
    metrics_listen: str | None = None,
    connection: ConnectionOptions = DEFAULT,
) -> int:
    """Run a worker's tasks and handlers until SIGTERM or Ctrl-C.

    Parameters
    ----------
    target
        MODULE:NAME of a tenure.Worker, imported from the current directory.
    only
        Run only what has this name: a function, a stream or STREAM/GROUP. Repeat it for more.
    metrics_listen
        HOST:PORT on which to serve /healthz, /readyz and /metrics.
    """
    from tenure._worker import command

    # Through the environment, these also reach the clients and processes that handlers create.
    variables = {
        "TENURE_TOKEN": connection.token(),
        "TENURE_TLS": "true" if connection.tls or connection.tls_ca else None,
        "TENURE_TLS_CA": connection.tls_ca and str(connection.tls_ca.absolute()),
    }
    os.environ.update({name: value for name, value in variables.items() if value})
    return command.run(target, connection.address, only, metrics_listen)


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
        return _print_error(
            f"too many arguments: {extra}; quote a text that has spaces", Exit.USAGE
        )
    except CycloptsError as error:
        return _print_error(describe_mistake(error, never_suggest=_NEVER_SUGGESTED), Exit.USAGE)
    except (CommandError, TenureError, DamagedError) as error:
        return _print_error(str(error), status_of(error))
    except BrokenPipeError:
        return Exit.PIPE_CLOSED
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _print_error(f"{where}{error.strerror or error}", Exit.FAILED)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    return result or Exit.OK


def main() -> None:
    if not isinstance(sys.stdout, io.TextIOWrapper):
        sys.exit(_print_error("standard output is closed", Exit.FAILED))
    sys.stdout.reconfigure(errors="backslashreplace")
    # Treat SIGTERM like Ctrl-C, so that leased jobs are released and partial files removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    exit_status = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:
        # Discard the output, or Python would flush again at exit and print the error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    # At exit Python joins executor threads, and an interrupted handler may be stuck in one.
    forced_exit = threading.Timer(_EXIT_TIMEOUT_S, os._exit, [exit_status])
    forced_exit.daemon = True
    forced_exit.start()
    sys.exit(exit_status)


def _require_command(arguments: Sequence[str]) -> None:
    """Make a missing subcommand a usage error. cyclopts would print the help and exit with 0."""
    words, (*_, chosen), rest = app.parse_commands(arguments)
    if chosen.default_command is not None or {*app.help_flags, *app.version_flags} & {*rest}:
        return
    if not rest:
        app.help_print(words)
        raise usage_error("give one of these commands")
    if rest[0].startswith("-"):
        raise usage_error(f"put {rest[0]} after the command")
    meant = [f"tenure {each.name[0]} {rest[0]}" for each in _COMMAND_GROUPS if rest[0] in each]
    if meant and not words:
        raise usage_error(f"give the whole command: {', '.join(meant)}")


def _print_error(message: str, exit_status: Exit) -> Exit:
    output.complain(message)
    return exit_status
