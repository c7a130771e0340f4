"""What the forms do, and what they say before they do it."""

from urllib.parse import quote

import pytest

from tests.waiting import until
from tests.web.dashboard.visitors import REFRESH
from tests.web.jobs import kill


@pytest.fixture
def group(client, stream):
    """The URL of a new group."""
    client.declare_group(stream, "workers")
    return f"/groups/{stream}/workers"


def after_the_last_millisecond(client, stream):
    """Questions fix what they are about by the time, to the millisecond."""
    probe = f"{stream}.clock"
    receipts = [client.publish(probe, "")]

    def has_moved():
        receipts.append(client.publish(probe, ""))
        first, last = (client.read(probe, *each[:2]) for each in (receipts[0], receipts[-1]))
        return last.published_at > first.published_at

    until(has_moved)


def test_pausing_and_resuming_show_at_once(client, visitor, stream, group):
    visitor.until(f"/groups?q={stream}/", f"{stream} / workers")
    assert visitor.post(f"{group}/pause").url.path == group
    assert client.groups(stream)[0].paused
    refreshed = visitor.open(f"/groups?q={stream}/&only=paused", headers=REFRESH)
    assert refreshed.rows("group") == [f"{stream}/workers"]
    assert "Resume" in visitor.whole(group).text
    visitor.post(f"{group}/resume")
    assert not client.groups(stream)[0].paused


def test_only_the_limits_that_were_edited_change(client, visitor, stream, group):
    client.update_group(stream, "workers", rate="100/s", max_per_key=3)
    question = visitor.whole(f"{group}/limits")
    client.update_group(stream, "workers", max_attempts=9)
    visitor.answer(
        question, max_inflight=" 8 ", max_per_key="", rate="1000/s", lease="2m", fair="on"
    )
    [info] = client.groups(stream)
    assert (info.max_inflight, info.max_per_key, info.lease, info.fair) == (8, 0, 120, True)
    assert (info.max_attempts, info.rate, info.burst) == (9, "1000/s", 50)
    visitor.answer(visitor.whole(f"{group}/limits"), rate="", fair="")
    assert (client.groups(stream)[0].rate, client.groups(stream)[0].fair) == (None, False)


@pytest.mark.parametrize(
    ("field", "text", "cause"),
    [
        ("max_inflight", "-1", "Max inflight: '-1' is not a whole number"),
        ("lease", "soon", "Lease: 'soon' is not a duration"),
        ("lease", "", "it must be from 0.1 s"),
        ("rate", "fast", "must be like '20/s'"),
        ("max_attempts", "9" * 18, "it must be from 1"),
    ],
)
def test_a_bad_limit_changes_nothing(client, visitor, stream, group, field, text, cause):
    before = client.groups(stream)
    page = visitor.answer(visitor.whole(f"{group}/limits"), burst="7", **{field: text})
    assert (page.status, client.groups(stream)) == (400, before)
    assert cause in page.text


@pytest.mark.parametrize("reason", ["timed out", "", "two\nlines\r\n & 100% \x00", "\u00e9" * 2000])
def test_a_redrive_by_reason_takes_those_letters_alone(client, visitor, stream, group, reason):
    kill(client, stream, [reason, "timed out twice", reason])
    question = visitor.whole(visitor.whole(group).link("Redrive"))
    assert "Redrive 2 dead letters?" in question.text
    assert client.ledger(stream, "workers").dead == 3
    visitor.answer(question)
    assert [each.reason for each in client.dead_letters(stream, "workers")] == ["timed out twice"]
    assert client.ledger(stream, "workers").ready == 2


@pytest.mark.parametrize("which", ["all=1", f"reason={quote('bad input')}"])
def test_a_letter_that_dies_after_the_question_is_not_discarded(
    client, visitor, stream, group, which
):
    kill(client, stream, ["bad input"] * 2)
    question = visitor.whole(f"{group}/discard?{which}")
    assert "Discard 2 dead letters?" in question.text
    after_the_last_millisecond(client, stream)
    [later] = kill(client, stream, ["bad input"])
    visitor.answer(question)
    assert [each.offset for each in client.dead_letters(stream, "workers")] == [later.offset]


def test_chosen_letters_are_discarded(client, visitor, stream, group):
    first, _, third = kill(client, stream, ["no"] * 3)
    places = "&".join(f"place={each.shard}:{each.offset}" for each in (first, third, third))
    question = visitor.whole(f"{group}/discard?{places}")
    assert "Discard 2 dead letters?" in question.text
    visitor.answer(question)
    assert [each.offset for each in client.dead_letters(stream, "workers")] == [1]


def test_a_purge_takes_the_jobs_that_it_counted(client, visitor, stream, group):
    client.publish_many(stream, ["job"] * 3)
    client.publish(stream, "later", delay=3600)
    after_the_last_millisecond(client, stream)
    question = visitor.whole(f"{group}/purge")
    assert "Purge 4 jobs?" in question.text
    client.publish(stream, "after the question")
    visitor.answer(question)
    assert [job.text for job in client.peek(stream, "workers")] == ["after the question"]
    assert client.ledger(stream, "workers").discarded == 4


def test_a_seek_needs_a_pause_and_says_what_it_drops(client, visitor, stream, group):
    kill(client, stream, ["no"])
    client.publish_many(stream, ["job"] * 2)
    assert "Pause the group first" in visitor.whole(f"{group}/seek").text
    assert visitor.post(f"{group}/seek", start="beginning").status == 409
    client.pause(stream, "workers")
    question = visitor.whole(f"{group}/seek")
    assert "2 waiting jobs and 1 dead letter" in question.text
    assert "Start: 'soon' is not" in visitor.answer(question, start="soon").text
    visitor.answer(question, start="beginning")
    ledger = client.ledger(stream, "workers")
    assert (ledger.ready, ledger.dead) == (3, 0)


def test_a_job_is_run_now_or_cancelled_while_it_waits(client, visitor, stream, group):
    job = f"{group}/jobs/{client.publish(stream, 'job', delay=3600).shard}/0"
    visitor.post(f"{job}/run")
    assert client.ledger(stream, "workers").ready == 1
    question = visitor.whole(f"{job}/cancel")
    assert "Cancel 1 job?" in question.text
    visitor.answer(question)
    assert client.ledger(stream, "workers").discarded == 1
    assert "no longer waiting" in visitor.post(f"{job}/run").text


def test_a_test_record_is_published_as_typed(client, visitor, stream):
    question = visitor.whole(f"/publish?stream={stream}")
    visitor.answer(question, payload=" caf\u00e9\r\n+1 & more", key="k", id="once")
    [record] = client.replay(stream)
    assert (record.text, record.key, record.id) == (" caf\u00e9\n+1 & more", "k", "once")
    assert visitor.answer(question, stream="no spaces").status == 400
    assert visitor.answer(question, delay="soon").status == 400
    assert len(list(client.replay(stream))) == 1


def test_redriven_letters_no_longer_count_as_new(client, visitor, stream, group):
    kill(client, stream, ["common", "common", "rare"])
    visitor.until(group, "3 new dead letters")
    visitor.answer(visitor.whole(f"{group}/redrive?reason=common"))
    assert "1 new dead letter 1 in all" in visitor.whole(group).text
