"""`tenure publish`."""

import io
import json
import subprocess
from datetime import timedelta

import pytest

from tenure._cli import lines
from tests.commands import tenure
from tests.waiting import PATIENCE, until

LINES = ['{"to": "Zoë"}', "  indented\tand tabbed ", "form\ffeed\u2028inside", "😀"]
TEXT = "\n".join(LINES) + "\n"
SAVED = {
    "plain": TEXT.encode(),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "blank lines": ("\n" + TEXT.replace("\n", "\n\n \t\r\n")).encode(),
    "no last newline": TEXT[:-1].encode(),
    "joined files": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": f"\ufeff{TEXT}".encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "utf-32 big-endian": f"\ufeff{TEXT}".encode("utf-32-be"),
    "joined utf-16 files": b"".join(f"{line}\n".encode("utf-16") for line in LINES),
}


class Trickle(io.BytesIO):
    def read1(self, size):
        return self.read(1)


def stored(client):
    return [record.text for record in client.replay("jobs")]


def test_one_record_takes_a_key_an_id_headers_and_a_delay(client):
    command = ["publish", "jobs", "[1,2]", "--key=k", "--id=7", "--delay=5m"]
    command += ["--header", "a=b=c", "--header", "n=1"]
    assert tenure(*command, "--json").json == {"shard": 0, "offset": 0, "duplicate": False}
    assert tenure(*command).out == "A duplicate of 0:0.\n"
    record = client.read("jobs", 0, 0)
    assert (record.text, record.key, record.id) == ("[1,2]", "k", "7")
    assert record.headers == {"a": "b=c", "n": "1"}
    assert client.poll("jobs", "w") == []
    for payload in ("", "--help"):
        assert tenure("publish", "jobs", "--", payload).status == 0
    assert stored(client)[1:] == ["", "--help"]


@pytest.mark.parametrize("source", [io.BytesIO, Trickle])
@pytest.mark.parametrize("form", SAVED)
def test_how_a_file_was_saved_or_arrives_changes_nothing(form, source):
    read = [
        line.payload.decode() for some in lines.read(source(SAVED[form]), None) for line in some
    ]
    assert read == LINES


@pytest.mark.parametrize(
    ("data", "encoding", "payload"),
    [
        pytest.param(b"+/v8AAAA", None, "+/v8AAAA", id="base64 is not UTF-7"),
        pytest.param("Zoë".encode("utf-16"), "cp1252", "Zoë", id="a mark beats the option"),
        pytest.param("Zoë".encode("cp437"), "cp437", "Zoë", id="any codec of Python's"),
    ],
)
def test_the_encoding_is_never_guessed(data, encoding, payload):
    read = [line for some in lines.read(io.BytesIO(data), encoding) for line in some]
    assert read == [(1, payload.encode())]


def test_lines_come_from_a_file_or_standard_input_in_order(client, tmp_path):
    many = [f"job {number:040}" for number in range(10_000)]
    (tmp_path / "jobs.txt").write_text("\n".join(many))
    assert (
        tenure("publish", "jobs", "--file", tmp_path / "jobs.txt").out == "Stored 10,000 lines.\n"
    )
    assert tenure("publish", "jobs", "--file", "-", "--json", stdin=SAVED["utf-16"]).json == {
        "count": 4
    }
    assert tenure("publish", "jobs", "--file", "-").out == "Stored 0 lines.\n"
    assert stored(client) == many + LINES
    assert "Is a directory" in tenure("publish", "jobs", "--file", tmp_path).complaint()


def test_json_that_is_spread_over_lines_gets_a_warning(client):
    def warning(data):
        ran = tenure("publish", "jobs", "--file", "-", stdin=data)
        assert ran.status == 0
        return ran.err

    assert warning(b'{"n": 1}\n[\n') == ""
    assert "jq -c" in warning(b'\n[\r\n  {"n": 2}\r\n]')
    assert stored(client) == ['{"n": 1}', "[", "[", '  {"n": 2}', "]"]


@pytest.mark.parametrize(
    ("encoding", "cause", "kept"),
    [("cp1252", "line 3 is not UTF-8", ["one"]), ("utf-16-le", "line 1 has a NUL byte", [])],
)
def test_an_unmarked_encoding_is_refused_by_name_until_it_is_given(client, encoding, cause, kept):
    client.declare_stream("jobs")
    data = "one\n\nZoë\n".encode(encoding)
    complaint = tenure("publish", "jobs", "--file", "-", stdin=data).complaint()
    assert cause in complaint and f"--encoding {encoding}" in complaint
    assert f"; {len(kept)} line" in complaint
    assert tenure("publish", "jobs", "--file", "-", "--encoding", encoding, stdin=data).status == 0
    assert stored(client) == [*kept, "one", "Zoë"]


def test_utf_16_of_unknown_byte_order_gets_one_line(client):
    data = "one\n".encode("utf-16-le")
    ran = tenure("publish", "jobs", "--file", "-", "--encoding", "utf-16", stdin=data)
    assert "--encoding utf-16-le" in ran.complaint()


def test_a_refused_line_stops_the_file_and_says_how_far_it_came(client):
    data = b"one\n\ntwo\n" + b"x" * (8 * 2**20 + 1) + b"\nthree\n"
    complaint = tenure("publish", "jobs", "--file", "-", stdin=data).complaint()
    assert complaint.startswith("tenure: line 4: ") and "8,388,608" in complaint
    assert complaint.endswith("; 2 lines stored, the last being line 3\n")
    assert stored(client) == ["one", "two"]


def test_a_pipe_is_published_as_it_comes_and_an_interruption_is_accounted_for(client, spawn):
    client.declare_stream("jobs")
    process = spawn("publish", "jobs", "--file", "-", stdin=subprocess.PIPE)
    process.stdin.write(b"a\n")
    until(lambda: stored(client) == ["a"])
    process.terminate()
    assert process.wait(PATIENCE) == 130
    assert process.stderr.read() in (
        b"tenure: interrupted; 1 line stored, the last being line 1\n",
        b"tenure: interrupted; 0 lines stored, and perhaps 1 more\n",
    )


def test_a_delay_that_has_just_passed_is_none(client):
    assert tenure("publish", "jobs", "late", "--delay", "-2s").status == 0
    assert [job.text for job in client.poll("jobs", "w")] == ["late"]


def test_a_priority_and_an_expiry_apply_to_one_record_or_to_every_line(server, client):
    client.declare_group("jobs", "w")
    assert tenure("publish", "jobs", "low", "--priority", "-5").err == ""
    assert tenure("publish", "jobs", "--file", "-", "--priority", 9, stdin=b"a\nb\n").status == 0
    assert tenure("publish", "jobs", "--file", "-", "--expires", "1m", stdin=b"late\n").status == 0
    server.advance(61)

    def priorities(*command):
        return [json.loads(line)["priority"] for line in tenure(*command, "--json").rows]

    assert priorities("tail", "jobs", "--no-follow") == [-5, 9, 9, 0]
    assert priorities("consume", "jobs", "w", "--wait", 0) == [9, 9, -5]
    assert {"discarded 1", "expired 1"} < set(tenure("group", "show", "jobs", "w").rows)


def test_a_delay_and_an_expiry_may_be_dates(server, client):
    client.declare_group("jobs", "w")
    now = client.read("jobs", *client.publish("jobs", "first")[:2]).published_at
    due, end = (now + timedelta(hours=hours) for hours in (1, 2))
    ran = tenure("publish", "jobs", "x", "--delay", due.isoformat(), "--expires", end.isoformat())
    assert (ran.out, ran.err) == ("Stored at 0:1.\n", "")
    assert client.locate("jobs", "w", 0, 1).deadline == due
    server.advance(7201)
    assert client.ledger("jobs", "w").expired == 1


@pytest.mark.parametrize("options", ["--expires 2020-01-01", "--delay 2h --expires 1h"])
def test_a_job_that_can_never_run_gets_a_warning(server, options):
    assert "expires before it can run" in tenure(
        "publish", "jobs", "x", *options.split()
    ).complaint(0)


def test_a_unique_job_is_a_duplicate_until_it_is_finished(server, client):
    command = ("publish", "jobs", "x", "--id", "sync", "--unique")
    client.declare_group("jobs", "w")
    assert tenure(*command).out == "Stored at 0:0.\n"
    server.advance(3600)
    assert tenure(*command).out == "A duplicate of 0:0.\n"
    client.poll("jobs", "w")[0].complete()
    assert tenure(*command).out == "Stored at 0:1.\n"
