"""Keeps the pages on gRPC true: their grpcurl commands are run, and their tables are checked."""

import json
import re
import shlex
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

import tenure
from tenure_proto._statuses import CODES, status_of
from tenure_proto.refusals import CATALOG, RefusedError
from tenure_proto.routing import route
from tenure_proto.v1 import admin_pb2, admin_pb2_grpc, jobs_pb2
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import StreamInfo
from tests import programs
from tests.waiting import until

DOCS = Path(__file__).parents[2] / "docs"
HOW_TO = (DOCS / "how-to/use-grpc.md").read_text(encoding="utf-8")
REFERENCE = (DOCS / "reference/protocol.md").read_text(encoding="utf-8")
EXCHANGE = re.compile(
    r"^```console\n\$ (?P<command>.*?tenure\.v1\.\S+)\n(?P<output>.*?)^```",
    re.MULTILINE | re.DOTALL,
)
ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1):\d+")
TOKEN = re.compile(r'(?<="token": ")[^"]+')
VARYING = re.compile(r'"(token|published_at_ms|age_ms|term|leader)": "[^"]+"')


@pytest.fixture
def grpcurl():
    programs.require("grpcurl")

    def run(command, address):
        words = shlex.split(ADDRESS.sub(address, command).replace("\\\n", ""))
        assert words[0] == "grpcurl"
        return subprocess.run(words, capture_output=True, text=True, timeout=60)

    return run


class RefusingNode(admin_pb2_grpc.AdminServicer):
    """Refuses to declare a stream, for any reason: no real node can be made to give them all."""

    def __init__(self):
        self.reason = None
        self.only_once = False

    def Status(self, request, context):
        catalog = admin_pb2.ShardStatus(id=CATALOG, leader="a", term=1)
        return admin_pb2.StatusResponse(cluster_id="cluster", node="a", catalog=catalog)

    def DeclareStream(self, request, context):
        if reason := self.reason:
            if self.only_once:
                self.reason = None
            context.abort_with_status(status_of(RefusedError(Refusal.Reason.Value(reason), "no")))
        return StreamInfo(name=request.name)


@pytest.fixture
def node():
    return RefusingNode()


@pytest.fixture
def client(node):
    with ThreadPoolExecutor() as threads:
        server = grpc.server(threads)
        admin_pb2_grpc.add_AdminServicer_to_server(node, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        with tenure.Client(f"127.0.0.1:{port}") as client:
            yield client
        server.stop(None).wait()


def section(page, title):
    return page.split(f"\n## {title}\n")[1].split("\n## ")[0]


def rows(title):
    lines = [line for line in section(REFERENCE, title).splitlines() if line.startswith("| `")]
    return [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines]


def gist(output):
    """The words before the JSON and the JSON, without the layout and what differs in each run."""
    output = VARYING.sub(r'"\1": "..."', ADDRESS.sub("...", output))
    words, brace, rest = output.partition("{")
    return re.sub(r"node \w+", "node ...", words).split(), json.loads(brace + rest)


def test_the_jobs_go_as_the_page_shows(grpcurl, server):
    titles = ("One job with grpcurl", "Control jobs")
    exchanges = [each for title in titles for each in EXCHANGE.findall(section(HOW_TO, title))]
    assert len(exchanges) == HOW_TO.count("$ grpcurl") - 1
    real_tokens = {}

    for command, shown in exchanges:
        done = grpcurl(TOKEN.sub(lambda token: real_tokens[token[0]], command), server.address)

        assert done.returncode == 0, done.stderr
        assert gist(done.stdout) == gist(shown)
        real_tokens.update(zip(TOKEN.findall(shown), TOKEN.findall(done.stdout), strict=True))
    assert real_tokens


def test_a_follower_redirects_as_the_page_shows(grpcurl, cluster):
    [(command, shown)] = EXCHANGE.findall(section(HOW_TO, "Follow redirects"))

    calls = [grpcurl(command, address) for address in cluster.addresses.values()]

    assert gist(shown) in [gist(done.stderr) for done in calls if "NOT_LEADER" in done.stderr]


def test_the_table_of_errors_has_every_reason_once_with_its_code():
    listed = [(reason, code) for reason, code, *_ in rows("Errors")]

    real = [(name, CODES[number].name) for name, number in Refusal.Reason.items() if number]
    assert sorted(listed) == sorted(real)


def test_the_table_of_the_jobs_service_has_every_call():
    named = re.findall(r"\w+", " ".join(calls for calls, *_ in rows("The Jobs service")))

    assert set(jobs_pb2.DESCRIPTOR.services_by_name["Jobs"].methods_by_name) - set(named) == set()


def error_of_declaring(client, timeout=None):
    try:
        client.declare_stream("jobs", timeout=timeout)
    except tenure.TenureError as error:
        return type(error).__name__
    return None


@pytest.mark.parametrize("row", rows("Errors"), ids=lambda row: row[0])
def test_the_client_retries_where_the_table_says_yes(row, node, client):
    reason, _, _, retry, _ = row
    node.reason, node.only_once = reason, True

    assert (error_of_declaring(client) is None) == retry.startswith("yes")


@pytest.mark.parametrize(
    "row", [row for row in rows("Errors") if "SESSION_ENDED" not in row], ids=lambda row: row[0]
)
def test_the_client_raises_the_error_in_the_table(row, node, client):
    node.reason, _, error, _, _ = row

    # A timeout that falls in the middle of an attempt gives OutcomeUnknown, whatever the reason.
    until(lambda: error_of_declaring(client, timeout=0.3) == error)


def test_the_hashes_are_those_that_route():
    vectors = rows("Routing")

    assert vectors
    for text, crc in vectors:
        assert zlib.crc32(text.encode()) == int(crc)
        assert route(text, "an id", range(251)) == route("", text, range(251)) == int(crc) % 251
