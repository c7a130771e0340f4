"""What each page shows."""

import html
import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

import tenure
from tenure import Outgoing
from tests.waiting import until
from tests.web.dashboard.visitors import REFRESH, Visitor
from tests.web.gateways import gateway_to
from tests.web.jobs import kill, raised


def test_empty_pages_say_how_to_begin_with_commands_that_work(server):
    def follow(url):
        [commands] = re.findall(
            r'<pre class="commands">(.*?)</pre>', visitor.whole(url).source, re.S
        )
        environment = {"PATH": str(Path(sys.executable).parent)}
        subprocess.run(["/bin/sh", "-ec", html.unescape(commands)], env=environment, check=True)

    with gateway_to(server.address) as gateway:
        visitor = Visitor.of(gateway)
        assert "tenure-server demo traffic" in visitor.whole("/").text
        for url, then in (
            ("/streams", "emails 1"),
            ("/groups", "emails / senders"),
            ("/schedules", "nightly 0 3 * * *"),
            ("/streams/reports", "hello"),
        ):
            follow(url)
            page = visitor.until(url, then)
            assert "TENURE_ADDRESS" not in visitor.whole(page.url).text


def test_a_node_without_groups_still_has_its_pages(start_server):
    with gateway_to(start_server(memory=True).address) as gateway:
        visitor = Visitor.of(gateway)
        assert (
            visitor.post("/publish", stream="log", payload="first line").url.path == "/streams/log"
        )
        assert "first line" in visitor.whole("/streams/log").text
        assert "No groups yet" in visitor.whole("/").text
        assert "Disk unknown" in visitor.whole("/cluster").text


def test_groups_are_searched_sorted_filtered_and_paged_by_the_url(client, visitor, stream):
    for number in range(55):
        client.declare_group(stream, f"g{number:02}")
    client.publish_many(stream, ["job"] * 3)
    for message in client.poll(stream, "g07", limit=2):
        message.fail("no")
    client.pause(stream, "g09")

    def names(query):
        rows = visitor.whole(f"/groups?q={stream.upper()}/&{query}").rows("group")
        return [each.removeprefix(f"{stream}/") for each in rows]

    until(lambda: names("only=paused") == ["g09"])
    assert names("only=dead") == ["g07"]
    assert names("sort=name") == [f"g{number:02}" for number in range(50)]
    assert names("sort=-name&page=2") == ["g04", "g03", "g02", "g01", "g00"]
    assert names("sort=ready")[0] == names("sort=-dead")[0] == "g07"
    assert names("sort=nonsense&page=99&only=nonsense")[-1] == "g07"
    assert visitor.whole(f"/groups?q={stream}/+g5").rows("group")[0] == f"{stream}/g50"
    assert "Nothing matches" in visitor.whole("/groups?q=no-such").text


def test_a_groups_jobs_are_listed_by_state_and_paged_over_all_shards(client, visitor, stream):
    client.declare_stream(stream, shards=3)
    client.declare_group(stream, "workers")
    receipts = client.publish_many(stream, [Outgoing("job", key=f"k{n}") for n in range(45)])
    later = client.publish(stream, "later", delay=3600)
    url, seen = f"/groups/{stream}/workers", []
    while url:
        page = visitor.whole(url)
        seen, url = seen + page.rows("job"), page.link("Next")
    assert seen == [f"{each.shard}-{each.offset}" for each in sorted(receipts)]

    def listed(query):
        return visitor.whole(f"/groups/{stream}/workers?{query}").rows("job")

    assert listed("key=k7") == [f"{receipts[7].shard}-{receipts[7].offset}"]
    assert listed("state=delayed") == [f"{later.shard}-{later.offset}"]
    assert listed("state=inflight") == listed("state=dead") == []


def test_a_group_shows_its_workers_and_a_job_its_holder(client, visitor, stream):
    receipt = client.publish(stream, "job")
    with client.consume(stream, "workers") as messages:
        next(messages)
        [worker] = client.consumers(stream, "workers")
        assert f"pid {worker.pid}" in visitor.whole(f"/groups/{stream}/workers").text
        job = visitor.whole(f"/groups/{stream}/workers/jobs/{receipt.shard}/0").text
        assert f"Attempts 1 of 5 Holder {worker.name} Lease ends in" in job


def test_a_job_is_found_by_id_or_place_and_shows_why_it_died(client, visitor, stream):
    error = raised(KeyError("price"))
    [receipt] = kill(client, stream, [error], id="order 7/a", key="k", headers={"from": "shop"})
    for text in ("order 7/a", f"{receipt.shard}:0"):
        page = visitor.whole(f"/groups/{stream}/workers/find?id={quote(text)}")
        assert page.url.path == f"/groups/{stream}/workers/jobs/{receipt.shard}/0"
    for shown in ("Dead", "'price'", "in raised", "doomed", "Id order 7/a", "Key k", "from shop"):
        assert shown in page.text
    assert visitor.open(f"/groups/{stream}/workers/find?id=other").status == 404


def test_a_finished_job_shows_how_it_ended(client, visitor, stream):
    done, cancelled = client.publish_many(stream, ["one", "two"])
    client.poll(stream, "workers")[0].complete(result="42 rows")
    client.cancel(stream, "workers", cancelled)
    jobs = f"/groups/{stream}/workers/jobs/{done.shard}"
    assert "Completed" in (text := visitor.whole(f"{jobs}/0").text)
    assert "Result text, 7 B 42 rows" in text
    assert "Cancelled" in visitor.whole(f"{jobs}/1").text


@pytest.mark.parametrize(
    ("payload", "shown"),
    [
        (
            b'{"n":12345678901234567890.10,"e":[],"s":"a\\"{"}',
            ': 12345678901234567890.10 , "e" : []',
        ),
        (b"[[\n]]", "[ [] ]"),
        (b"\xff\x00\x10", "binary, 3 B Download ff 00 10"),
        (b"", "It is empty."),
        ("\u00e9".encode() * 40_000, "Only its start is shown."),
        (b"[" * 20_000, "text, 19.5 KiB"),
        ("a\u202eb\x1b[2J".encode(), "a\\u202eb\\x1b[2J"),
    ],
    ids=["json", "spaced", "binary", "empty", "large", "deep", "control"],
)
def test_any_payload_is_shown_and_downloads_exactly(client, visitor, stream, payload, shown):
    client.declare_group(stream, "workers")
    job = f"/groups/{stream}/workers/jobs/{client.publish(stream, payload).shard}/0"
    assert shown in visitor.whole(job).text
    download = visitor.http.get(f"{job}/payload")
    assert download.content == payload
    assert download.headers["content-type"] == "application/octet-stream"
    assert download.headers["content-disposition"].startswith("attachment")


def test_a_stream_shows_its_size_and_its_newest_records_first(client, visitor, stream):
    client.declare_stream(stream, max_age=7200)
    receipts = client.publish_many(stream, [f"record {number}" for number in range(30)])
    page = visitor.whole(f"/streams/{stream}")
    assert page.rows("record") == [f"{each.shard}-{each.offset}" for each in receipts[:4:-1]]
    assert "Records 30" in page.text
    assert "Kept for 2h" in page.text
    assert f"{stream} 30 " in visitor.whole(f"/streams?q={stream}").text


def test_schedules_show_their_next_and_last_runs(client, visitor, stream):
    client.declare_schedule(f"{stream}.often", stream, every=0.1)
    client.declare_schedule(f"{stream}.yearly", stream, cron="0 3 1 1 *", tz="Europe/Oslo")
    until(lambda: any(each.last_at for each in client.schedules()))
    page = visitor.whole(f"/schedules?q={stream}&sort=-next")
    client.delete_schedule(f"{stream}.often")
    assert page.rows("schedule") == [f"{stream}.yearly", f"{stream}.often"]
    assert "0 3 1 1 * Europe/Oslo" in page.text
    assert len(page.values("time", "datetime")) == 3


def test_charts_have_the_backlog_that_the_group_had(client, visitor, stream):
    client.declare_group(stream, "workers")
    client.publish_many(stream, ["job"] * 1234)

    def last_backlog():
        readouts = visitor.whole(f"/groups/{stream}/workers").values("figure", "data-readouts")
        return [values for _, _, values in json.loads(readouts[1])][-1:]

    until(lambda: last_backlog() == [["1,234"]])


@pytest.mark.parametrize("name", [".", "..", "a:b"])
def test_every_valid_name_has_a_link_that_leads_to_it(client, visitor, name):
    client.declare_group(name, name)
    page = visitor.until(f"/groups?q={name}/{name}", f"{name} / {name}")
    link = next(each for each in page.values("a", "href") if each.startswith("/groups/"))
    assert visitor.whole(link).text.startswith(f"{name}/{name} · Tenure")


@pytest.mark.parametrize(
    ("url", "status", "cause"),
    [
        ("/nowhere", 404, "no page at this address"),
        ("/groups/none/workers", 404, "no stream 'none'"),
        ("/groups/{stream}/none", 404, "no group 'none'"),
        ("/groups/a%20b/workers", 400, "letters, digits"),
        ("/groups/{stream}/workers/jobs/0/x", 400, "not SHARD:OFFSET"),
        ("/groups/{stream}/workers/jobs/99/0", 400, "not on 99"),
        ("/groups/{stream}/workers/find?id=", 400, "is empty"),
        ("/groups/{stream}/workers/redrive", 400, "one or more dead letters"),
        ("/streams/none", 404, "no stream 'none'"),
    ],
)
def test_a_bad_address_gets_a_page_that_names_the_cause(
    client, visitor, stream, url, status, cause
):
    client.declare_group(stream, "workers")
    page = visitor.whole(url.format(stream=stream))
    assert page.status == status
    assert cause in page.text


def test_open_pages_say_when_their_stream_is_deleted(client, visitor, stream):
    [receipt] = kill(client, stream, ["no"])
    group = f"/groups/{stream}/workers"
    urls = (group, f"{group}/jobs/{receipt.shard}/0", f"/streams/{stream}")
    assert [visitor.whole(url).status for url in urls] == [200] * 3
    client.delete_stream(stream)
    for url in urls:
        until(lambda url=url: visitor.open(url, headers=REFRESH).status == 404)


def test_under_the_first_rules_pages_open_and_a_newer_action_names_the_cause(start_server):
    node, group = start_server(hold_rules=1), "/groups/emails/workers"
    with tenure.Client(node.address) as client, gateway_to(node.address) as gateway:
        [receipt] = kill(client, "emails", ["no"])
        visitor = Visitor.of(gateway)
        for url in ("/", "/schedules", group, f"{group}/jobs/{receipt.shard}/0"):
            assert (page := visitor.whole(url)).status == 200
            assert "Cannot be shown" not in page.text
        refusal = visitor.post(f"{group}/pause").text
        assert "The cluster cannot do that yet" in refusal
        assert "--hold-rules 1" in refusal
