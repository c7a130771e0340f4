"""`tenure dead`."""

import pytest

from tenure import Client, Ledger, Outgoing
from tenure._cli.commands import dead
from tests.commands import tenure
from tests.waiting import until

REASONS = ["Timeout", "bad input", "timeout again", "[red]x[/] :smile: \x1b[2J\x9b1m\nline two"]


@pytest.fixture
def letters(server, client):
    """Four, which died an hour apart."""
    client.publish_many("jobs", ["a", "b", "c", b"\x1b]0;title\x07\xff"])
    for reason in REASONS:
        client.poll("jobs", "w")[0].fail(reason)
        server.advance(3600)
    return list(client.dead_letters("jobs", "w"))


def offsets(*options):
    return [each["offset"] for each in tenure("dead", "list", "jobs", "w", "--json", *options).json]


def test_letters_are_chosen_by_time_reason_place_and_number(letters):
    second, last = (letters[index].died_at.isoformat() for index in (1, 3))
    assert offsets() == offsets("--since", "1h") == [0, 1, 2, 3]
    assert offsets("--before", "1h") == []
    assert offsets("--since", second, "--before", last) == [1, 2]
    assert offsets("--reason", "TIMEOUT") == [0, 2]
    assert offsets("--reason", "timeout", "--limit", 1) == [0]
    assert offsets("0:3", "1") == [1, 3]


def test_reasons_and_payloads_are_printed_as_text(letters):
    listed = tenure("dead", "list", "jobs", "w").out
    assert r"[red]x[/] :smile: \x1b[2J\x9b1m\nline two" in listed
    shown = tenure("dead", "show", "jobs", "w", 3)
    assert {"line two", r"payload \x1b]0;title\x07\xff"} < set(shown.rows)
    as_json = tenure("dead", "show", "jobs", "w", 3, "--json")
    assert as_json.json[0]["reason"] == REASONS[3]
    assert (listed + shown.out + as_json.out).replace("\n", "").isprintable()


def test_a_dry_run_or_a_wrong_place_changes_nothing(client, letters):
    for verb in ("redrive", "discard"):
        ran = tenure("dead", verb, "jobs", "w", "--reason", "timeout", "--dry-run")
        assert ran.out == f"Would {verb} 2 dead letters.\n"
        assert "no dead letter at 0:9" in tenure("dead", verb, "jobs", "w", 0, 9, "-y").complaint()
        assert "pass --yes" in tenure("dead", verb, "jobs", "w").complaint(2)
    assert client.ledger("jobs", "w") == Ledger(published=4, dead=4)


def test_only_the_chosen_letters_are_redriven_or_discarded(client, letters):
    redriven = tenure("dead", "redrive", "jobs", "w", "--reason", "timeout", "--json")
    assert redriven.json == {"count": 2, "dry_run": False}
    discarded = tenure("dead", "discard", "jobs", "w", 1, typed="yes\n")
    assert "discard 1 dead letter of group 'w'" in discarded.err
    assert offsets() == [3]
    assert [job.text for job in client.poll("jobs", "w", limit=9)] == ["a", "c"]


def test_letters_are_chosen_by_key(client):
    client.publish_many("jobs", [Outgoing("job", key=key) for key in ("a", "b\x1b", "a", "a ")])
    for job, reason in zip(client.poll("jobs", "w", limit=4), "xxyy", strict=True):
        job.fail(reason)
    assert offsets("--key", "a") == [0, 2]
    assert offsets("--key", "a ") == [3]
    assert offsets("--key", "a", "--reason", "y") == offsets(1, 2, "--key", "a") == [2]
    assert r"key b\x1b" in tenure("dead", "show", "jobs", "w", "--key", "b\x1b").rows
    assert "no dead letters" in tenure("dead", "show", "jobs", "w", "--key", "c").complaint(0)
    assert tenure("dead", "redrive", "jobs", "w", "--key", "a").out == "Redrove 2 dead letters.\n"
    assert tenure("dead", "discard", "jobs", "w", "--key", "a ", "-y", "--json").json["count"] == 1
    assert offsets() == [1]


def test_the_summary_counts_by_reason(client, letters):
    client.publish("jobs", "e")
    client.poll("jobs", "w")[0].fail("bad input")
    summary = tenure("dead", "summary", "jobs", "w", "--json").json
    assert summary[0].keys() == {"reason", "letters", "died_at"}
    assert {each["reason"]: each["letters"] for each in summary} == {
        **dict.fromkeys(REASONS, 1),
        "bad input": 2,
    }
    header, row = tenure("dead", "summary", "jobs", "w", "--limit", 1).rows
    assert (header, row[:2], row[-10:]) == ("LETTERS LAST DIED AT REASON", "2 ", " bad input")
    assert r"\x1b[2J\x9b1m\nline two" in tenure("dead", "summary", "jobs", "w").out


def test_show_gives_the_traceback_line_by_line(client):
    client.publish("jobs", "a")
    with pytest.raises(ValueError, match="no") as raised:
        raise ValueError("no\x1b[2J")
    client.poll("jobs", "w")[0].fail(raised.value)
    rows = tenure("dead", "show", "jobs", "w").rows
    assert {"traceback Traceback (most recent call last):", r"ValueError: no\x1b[2J"} < set(rows)
    [letter] = tenure("dead", "show", "jobs", "w", "--json").json
    assert letter["traceback"].endswith("ValueError: no\x1b[2J")


def test_more_letters_than_fit_one_call_are_all_redriven(client):
    client.publish_many("jobs", ["job"] * 5000)
    while jobs := client.poll("jobs", "w", limit=4096):
        for job in jobs:
            job.fail(confirm=job is jobs[-1])
    assert tenure("dead", "redrive", "jobs", "w", "--yes").out == "Redrove 5,000 dead letters.\n"
    assert client.ledger("jobs", "w") == Ledger(published=5000, ready=5000)


def test_a_sweep_that_loses_the_cluster_says_how_far_it_came(server, letters, monkeypatch):
    def redrive_and_stop(*arguments):
        count = Client.redrive_dead(*arguments)
        server.__exit__()
        return count

    monkeypatch.setattr(dead, "_LETTERS_PER_CALL", 3)
    monkeypatch.setattr(dead, "_REDRIVE", dead._REDRIVE._replace(call=redrive_and_stop))
    ran = tenure("dead", "redrive", "jobs", "w", "--yes", "--timeout", "1s")
    assert ran.status in (1, 4), "3 would say that nothing was changed"
    assert ran.err.endswith("; redrove at least 3 before that\n")


def test_a_long_list_in_a_pipe_has_one_header(client):
    client.publish_many("jobs", ["job"] * 2100)
    for job in client.poll("jobs", "w", limit=2100):
        job.fail("no", confirm=False)
    until(lambda: client.ledger("jobs", "w").dead == 2100)
    header, *rows = tenure("dead", "list", "jobs", "w").rows
    assert header == "PLACE ATTEMPTS DIED AT REASON"
    assert [row.split()[0] for row in rows] == [f"0:{offset}" for offset in range(2100)]
