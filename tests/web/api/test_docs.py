"""Keeps the pages on HTTP true: their samples are run, and their tables are checked."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from tenure._web import problems
from tenure_proto.v1.refusal_pb2 import Refusal
from tests import programs
from tests.waiting import PATIENCE, until
from tests.web.api.routes import DOCUMENT, ROUTES

DOCS = Path(__file__).parents[3] / "docs"
HOW_TO = (DOCS / "how-to/use-http.md").read_text(encoding="utf-8")
REFERENCE = (DOCS / "reference/http-api.md").read_text(encoding="utf-8")
EXCHANGE = re.compile(r"^```console\n\$ (.*?)\n(?! )(.*?)^```", re.MULTILINE | re.DOTALL)
TOKEN = re.compile(r'"token": ?"([^"]+)')
VARYING = re.compile(r'"(token|age|published_at)": ?[^,]+|(?<=id: )[0-9a-f]+-[0-9a-f]+')
ABBREVIATIONS = {
    "JOB": "GROUP/jobs/{shard}/{offset}",
    "GROUP": "STREAM/groups/{group}",
    "STREAM": "/v1/streams/{stream}",
}


def gist(output):
    return "".join(VARYING.sub("...", output).split())


def at(gateway, sample):
    return sample.replace("localhost:7480", gateway.url.removeprefix("http://"))


def rows(title):
    section = REFERENCE.split(f"\n## {title}\n")[1].split("\n#")[0]
    return [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| ")][1:]


def quoted_in(cell):
    return re.findall("`([^`]+)`", cell)


def test_the_curl_commands_go_as_the_page_shows(gateway):
    programs.require("curl")
    if b"--json" not in subprocess.run(["curl", "--help", "all"], capture_output=True).stdout:
        programs.give_up("this needs curl 7.82 or later")
    exchanges, real_tokens = EXCHANGE.findall(HOW_TO), {}
    assert len(exchanges) == HOW_TO.count("$ curl")

    for command, shown in exchanges:
        for token in TOKEN.findall(command):
            command = command.replace(token, real_tokens[token])
        words = shlex.split(at(gateway, command).replace("\\\n", ""))
        done = subprocess.run(
            [*words, "--noproxy", "*"], capture_output=True, text=True, timeout=PATIENCE
        )

        assert gist(done.stdout) == gist(shown)
        real_tokens.update(zip(TOKEN.findall(shown), TOKEN.findall(done.stdout), strict=True))


def test_the_worker_completes_a_job_and_retries_a_bad_one(gateway, client, stream):
    [code] = re.findall(r"```python\n(.*?)```", HOW_TO, re.DOTALL)
    code = at(gateway, code).replace("emails", stream)
    client.declare_group(stream, "senders")
    client.publish_many(stream, ['{"to": "ada"}', "{}"])

    with subprocess.Popen([sys.executable, "-c", code], env={"no_proxy": "*"}) as worker:
        try:
            [retried] = until(lambda: list(client.peek(stream, "senders", "delayed")))
        finally:
            worker.kill()

    assert retried.location.reason == "KeyError('to')"
    assert client.ledger(stream, "senders").completed == 1


def test_the_table_has_every_route_with_its_fields():
    listed = {}
    for route, takes, _ in rows("Routes"):
        for short, long in ABBREVIATIONS.items():
            route = route.replace(short, long)
        listed[route.strip(" `")] = set(quoted_in(takes))

    def fields_of(route):
        query = {
            f"?{each['name']}" for each in route.described["parameters"] if each["in"] == "query"
        }
        body = {}
        if route.takes_body:
            reference = route.described["requestBody"]["content"]["application/json"]["schema"]
            body = DOCUMENT["components"]["schemas"][reference["$ref"].split("/")[-1]]["properties"]
        return {*query, *body} - {"?timeout", "?limit", "?cursor"}

    assert listed == {f"{route.method} {route.path}": fields_of(route) for route in ROUTES}


def test_the_table_of_errors_has_every_reason_with_its_status():
    listed = {name: int(status) for status, names, _ in rows("Errors") for name in quoted_in(names)}

    assert listed == {
        Refusal.Reason.Name(each): status for each, status in problems.STATUSES.items()
    }
