"""The `tenure-server` command. Each subcommand imports only what it needs, to start quickly."""

import signal
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from cyclopts import App, ArgumentCollection, CycloptsError, Parameter, Token
from cyclopts.validators import Number

from tenure_cluster.config import sources
from tenure_cluster.errors import StartError
from tenure_cluster.settings import DEFAULT_ADDRESS, DEFAULT_DATA_DIR, HoldRules, Settings
from tenure_proto._addresses import split_address
from tenure_proto._options import describe_mistake, expand_user
from tenure_proto.formats import DamagedError, UnknownFormatError

_SWITCH_WORDS = {"on": "true", "off": "false"}
_DESTRUCTIVE = (
    *("accept-loss", "restore", "failover", "init-security", "--yes", "--clean"),
    *(f"--{name}" for name in sources.HARMFUL_SETTINGS),
)
_CLUSTER_PORTS = (7401, 7402, 7403)
_GATEWAY_ADDRESS = "127.0.0.1:7480"
_LONGEST_TRAFFIC_S = 4 * 3600

app = App(name="tenure-server", help="Run Tenure nodes.", version=lambda: version("tenure"))
demo = App(name="demo", help="Run a demo.")
app.command(demo)


def _apply_environment_and_file(
    app: App, commands: tuple[str, ...], arguments: ArgumentCollection
) -> None:
    """Fill each option that was not given from its variable, or else from the --config file."""
    options = {
        each.name[2:]: each for each in arguments if each.name.startswith("--") and each.show
    }
    switches = [name for name, option in options.items() if option.hint is bool]

    def fill(name: str, keyword: str, value: str, source: str) -> None:
        if name in switches:
            value = _SWITCH_WORDS.get(value.strip().lower(), value)
        if not options[name].tokens:
            options[name].append(Token(keyword=keyword, value=value, source=source))

    for name, value in sources.read_variables(options).items():
        fill(name, sources.variable_of(name), value, "the environment")
    if tokens := options.pop("config").tokens:
        path = Path(tokens[0].value)
        for name, value in sources.read(path, options, switches).items():
            fill(name, name, value, str(path))


@app.command(config=_apply_environment_and_file)
def run(
    settings: Settings = Settings(),  # noqa: B008 (it is frozen)
    *,
    config: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    stop_with_parent: Annotated[bool, Parameter(show=False)] = False,
) -> None:
    """Run one node. With no options it is a single durable node.

    Each option is also a variable, such as TENURE_DATA_DIR, and a key of the --config file.

    Parameters
    ----------
    config
        A TOML file of settings. Options and variables override it.
    """
    from tenure_cluster.server import process

    process.serve(settings, stop_with_parent=stop_with_parent)


@app.command
def cluster(
    *,
    data_dir: Path = Path(f"{DEFAULT_DATA_DIR}-cluster"),
    hold_rules: HoldRules = None,
) -> None:
    """Run three local nodes on ports 7401 to 7403, and the dashboard on 7480, until Ctrl-C.

    Parameters
    ----------
    data_dir
        Where the nodes keep their data and logs.
    hold_rules
        Keep the cluster from activating rules newer than this version.
    """
    from tenure_cluster.local import LocalCluster, is_free
    from tenure_cluster.local_gateway import local_gateway

    # Otherwise another cluster on these ports would answer that the nodes are ready.
    for port in _CLUSTER_PORTS:
        if not is_free(port):
            raise StartError(f"port {port} is in use; is another cluster running?")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options = [f"--hold-rules={hold_rules}"] if hold_rules else []
    with (
        LocalCluster(expand_user(data_dir), ports=_CLUSTER_PORTS, options=options) as nodes,
        local_gateway(_GATEWAY_ADDRESS, nodes.address, nodes.directory / "web.log") as gateway,
    ):
        for name, process in nodes.processes.items():
            print(
                f"node {name}: {nodes.addresses[name]}, pid {process.pid}, {nodes.log_file(name)}"
            )
        # Scripts read standard output by line: one for each node, and then "Ready".
        print(gateway, file=sys.stderr)
        try:
            print(f"Ready; Ctrl-C stops it. export TENURE_ADDRESS={nodes.address}", flush=True)
            while nodes.processes:
                time.sleep(0.2)
                for name in [n for n, each in nodes.processes.items() if each.poll() is not None]:
                    print(f"node {name} exited with status {nodes.stop(name)}", flush=True)
        except KeyboardInterrupt:
            return
    raise StartError("all three nodes have exited")


@app.command
def health(
    *,
    address: str = DEFAULT_ADDRESS,
    tls_ca: Annotated[str | None, Parameter(env_var="TENURE_TLS_CA", metavar="FILE")] = None,
) -> None:
    """Exit 0 if a node is ready, and 1 if not.

    Parameters
    ----------
    address
        The node's HOST:PORT.
    tls_ca
        The CA certificates to trust, if the node uses TLS.
    """
    from tenure_cluster.server.probe import why_not_ready

    try:
        split_address(address)
    except ValueError as error:
        raise StartError(f"--address takes one node: {error}") from None
    if why := why_not_ready(address, expand_user(tls_ca) if tls_ca else None):
        raise StartError(why)
    print("ready")


@app.command
def init_security(directory: Path, /, *, nodes: str = "a,b,c", hosts: str = "") -> None:
    """Make a starter CA, certificates for the nodes and the gateway, and a token for everything.

    A second run keeps the CA and the tokens, and renews the certificates.

    Parameters
    ----------
    directory
        Where the files go.
    nodes
        The nodes' names, separated by commas.
    hosts
        Host names and addresses that clients use, besides the nodes' names and localhost.
        Default: those in the certificate that is being renewed.
    """
    from tenure_cluster.security import starter

    for line in starter.create(expand_user(directory), _split_list(nodes), _split_list(hosts)):
        print(line)


@app.command
def add_token(
    name: str, /, *, tokens: Path, publish: str = "", consume: str = "", admin: str = ""
) -> None:
    """Make a bearer token, add its hash to a tokens file, and print it. It is not stored.

    Each right takes stream patterns separated by commas, in which * matches anything.

    Parameters
    ----------
    name
        A name for the token, such as that of the service that uses it.
    tokens
        The file that the nodes are given as --tokens.
    publish
        The streams that it may publish to.
    consume
        The streams that it may read, and consume in any group.
    admin
        The streams that it may do anything with.
    """
    from tenure_cluster.security import keyring

    rights = {
        "publish": _split_list(publish),
        "consume": _split_list(consume),
        "admin": _split_list(admin),
    }
    print(keyring.add_token(expand_user(tokens), name, rights))


def _split_list(text: str) -> list[str]:
    return text.replace(",", " ").split()


@app.command
def restore(
    path: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    data_dir: Annotated[Path, Parameter(metavar="DIR")],
) -> None:
    """Create a node's data from a backup. Run it for each node of a new cluster, of any size.

    Parameters
    ----------
    path
        The file that `tenure backup` wrote, or - for standard input.
    data_dir
        An empty or missing directory. The node gets its name and peers at its first start.
    """
    from tenure_cluster.recovery.restore import restore

    header, cluster_id = restore(expand_user(path), expand_user(data_dir))
    taken_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(header.taken_at_ms // 1000))
    print(f"Restored {data_dir} from the backup of cluster {header.cluster_id} at {taken_at}.")
    print(f"Its nodes will form cluster {cluster_id}, with --shards {header.shards}.")


@app.command
def accept_loss(
    *,
    data_dir: Annotated[Path, Parameter(metavar="DIR")],
    shard: Annotated[str | None, Parameter(metavar="N|catalog")] = None,
    yes: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
) -> None:
    """Let a stopped node start with the data it has left, though confirmed writes may be lost.

    Parameters
    ----------
    data_dir
        The node's data directory.
    shard
        Only this shard. Default: all that the node holds.
    yes
        Go ahead without asking.
    """
    from tenure_cluster.recovery.accept_loss import accept

    accept(expand_user(data_dir), shard, ask=not yes)


@demo.command
def queues() -> int:
    """Show leases, retries and dead letters, on the state machine with a manual clock."""
    from tenure_cluster.demos import queues

    return queues.run(sys.stdout)


@demo.command
def failover() -> int:
    """Kill a leader under load, and check that no job is lost or repeated."""
    from tenure_cluster.demos import failover

    return failover.run(sys.stdout)


@demo.command
def traffic(
    *,
    seconds: Annotated[int, Parameter(validator=Number(gte=1, lte=_LONGEST_TRAFFIC_S))] = 600,
    address: Annotated[str | None, Parameter(metavar="HOST:PORT,...")] = None,
    clean: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
) -> None:
    """Run a small shop's jobs on a cluster, to look at on the dashboard.

    Its streams' names start with "demo.". It uses $TENURE_TOKEN and $TENURE_TLS_CA.

    Parameters
    ----------
    seconds
        How long to run, up to 4 hours.
    address
        Any of the nodes. Default: $TENURE_ADDRESS, else localhost:7400 or localhost:7401.
    clean
        Run nothing, and delete the streams that earlier runs made.
    """
    from tenure_cluster.demos import traffic

    if clean:
        traffic.clean(sys.stdout, address)
    else:
        traffic.run(sys.stdout, address, seconds)


def main() -> None:
    words, (*_, chosen), rest = app.parse_commands(sys.argv[1:])
    if chosen.default_command is None and not rest:
        # cyclopts would exit with 0, which a supervisor takes for a node that stopped cleanly.
        app.help_print(words)
        _exit("give one of these commands", 2)
    try:
        app(sys.argv[1:], exit_on_error=False, print_error=False)
    except CycloptsError as error:
        _exit(describe_mistake(error, never_suggest=_DESTRUCTIVE), 2)
    except (StartError, OSError, DamagedError, UnknownFormatError) as error:
        _exit(error, 1)
    except KeyboardInterrupt:
        sys.exit(130)


def _exit(error: Exception | str, status: int) -> None:
    print("tenure-server:", *str(error).split(), file=sys.stderr)
    sys.exit(status)
