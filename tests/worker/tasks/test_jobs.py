"""Enqueueing a task, and what becomes of its job."""

import asyncio
import inspect
import os
from datetime import timedelta

import pytest

import tenure
from tenure import Ledger
from tests.waiting import PATIENCE, eventually
from tests.worker.tasks import photos
from tests.worker.tasks.photos import Photo, Thumbnail


@pytest.fixture(params=["in_thread", "on_loop", "in_process"])
def resize(request):
    return getattr(photos, request.param)


def reason_of(job):
    with pytest.raises(tenure.JobFailed) as failed:
        job.result()
    return failed.value.reason


def test_a_job_has_typed_arguments_and_a_typed_result(resize, tenure_server, client):
    job = resize.using(key="acme").enqueue(Photo(name="cat"), width=320)
    default = resize.enqueue(Photo(name="pid"))
    with pytest.raises(tenure.NotFinished, match="give wait="):
        job.result(timeout=30)
    tenure_server.drain(photos.app)

    assert job.result() == Thumbnail(name="cat", width=320)
    assert default.result().width == 640
    assert (default.result().name == str(os.getpid())) == (resize is not photos.in_process)
    assert resize.stream == f"tests.worker.tasks.photos.{resize.__name__}"
    assert [record.text for record in client.replay(resize.stream)] == [
        '{"photo":{"name":"cat"},"width":320}',
        '{"photo":{"name":"pid"}}',
    ]
    assert client.result(resize.stream, "workers", job.receipt) == b'{"name":"cat","width":320}'
    [handed_on] = client.replay(photos.notify.stream)
    assert photos.notify.job(handed_on).result() == "cat for acme"


def test_a_job_that_fails_hands_on_nothing(resize, tenure_server, client):
    raising = resize.enqueue(Photo(name="raise"))
    tenure_server.drain(photos.app)
    assert reason_of(raising) == "ValueError: after the hand-on"
    assert client.ledger(photos.notify.stream, "workers") == Ledger()


def test_what_does_not_fit_is_a_dead_letter_that_names_the_field(resize, tenure_server, client):
    payloads = {
        '{"photo":{"name":7}}': "invalid arguments: photo.name: Input should be a valid string",
        '{"width":1}': "invalid arguments: photo: Field required",
        '{"photo":{"name":"a secret"},"height":1}': "invalid arguments: height: Extra inputs",
        "[]": "invalid arguments: Input should be an object",
        "a secret": "invalid arguments: Invalid JSON",
        '{"photo":{"name":"misfit"}}': "invalid result: width: Input should be a valid integer",
    }
    client.publish_many(resize.stream, list(payloads))
    tenure_server.drain(photos.app)
    letters = list(client.dead_letters(resize.stream, "workers"))
    for letter, reason in zip(letters, payloads.values(), strict=True):
        assert letter.reason.startswith(reason)
        assert "a secret" not in letter.reason + letter.traceback


def test_a_misfit_is_not_retried(app, tenure_server, client):
    @app.task
    def double(number: int) -> int: ...

    client.publish_many(double.stream, ['{"number":"x"}', '{"number":1}'])
    tenure_server.drain(app)
    assert client.ledger(double.stream, "workers") == Ledger(published=2, dead=2)


async def test_a_task_is_still_a_function(app):
    @app.task
    def add(a: int, b: int = 1) -> int:
        """Add them."""
        return a + b

    @app.task()
    async def negate(a: int) -> int:
        return -a

    assert (add(2), await negate(2)) == (3, -2)
    assert (add.__name__, add.__doc__) == ("add", "Add them.")
    assert str(inspect.signature(add.using(delay=1))) == "(a: int, b: int = 1) -> int"


def test_using_gives_a_copy_with_the_options_of_publish(app, tenure_server, client):
    ran = []

    @app.task
    def greet(name: str) -> None:
        message = tenure.current_message()
        ran.append((name, message.key, message.id, message.headers))

    later = greet.using(delay=60, key="k")
    later.using(id="i", headers={"h": "v"}).enqueue("delayed")
    assert later.using(id="i").enqueue("repeated").receipt.duplicate
    stale = later.using(expires=30).enqueue("stale")
    plain = greet.enqueue("plain")
    greet.using(priority=5).enqueue("urgent")
    tenure_server.drain(app)
    tenure_server.advance(60)
    tenure_server.drain(app)
    assert ran == [
        ("urgent", None, None, {}),
        ("plain", None, None, {}),
        ("delayed", "k", "i", {"h": "v"}),
    ]
    assert (plain.result(), reason_of(stale)) == (None, "expired")


def test_a_job_is_found_moved_and_cancelled_before_any_worker_has_run(app, tenure_server):
    @app.task(ordered=True)
    def remind(user: str) -> str:
        return user

    monthly = remind.using(delay=timedelta(days=30))
    kept, moved = monthly.enqueue("ada"), monthly.enqueue("grace")
    dropped = monthly.using(id="edsger").enqueue("edsger")
    assert remind.find("edsger").cancel()
    assert not dropped.cancel()
    assert remind.job(moved.receipt).reschedule(timedelta(days=60))

    tenure_server.advance(timedelta(days=30))
    tenure_server.drain(app)
    assert kept.result() == "ada"
    with pytest.raises(tenure.NotFinished):
        moved.result()
    with pytest.raises(tenure.NotFound):
        remind.find("edsger")


async def test_the_async_forms(app, client):
    @app.task(concurrency=50)
    async def square(number: int) -> int:
        return number**2

    jobs = await asyncio.gather(*map(square.aenqueue, range(200)))
    delayed = await square.using(delay=60, id="later").aenqueue(3)
    cancelled = await square.using(delay=60).aenqueue(4)
    assert await cancelled.acancel()
    assert await (await square.afind("later")).areschedule(0)
    async with app.running():
        assert [await job.aresult(wait=PATIENCE) for job in jobs] == [n**2 for n in range(200)]
        assert await delayed.aresult(wait=PATIENCE) == 9
    assert reason_of(cancelled) == "cancelled"


def test_changed_settings_are_applied_as_the_worker_starts(tenure_server, client):
    def deploy(**settings):
        app = tenure.Worker()
        task = app.task(stream="hooks", **settings)(lambda: None)
        task.enqueue()
        tenure_server.drain(app)
        [group] = client.groups("hooks")
        return group

    deploy(max_attempts=3, rate="5/s")
    limits = {"max_inflight": 4, "rate": "20/s", "burst": 9, "max_per_key": 2, "fair": True}
    limits |= {"max_attempts": 8, "keep_results": 60, "lease": 5}
    group = deploy(**limits)
    assert {name: getattr(group, name) for name in limits} == limits
    with pytest.raises(tenure.Conflict, match="ordered"):
        deploy(ordered=True)


def test_a_producer_changes_no_setting(app, client):
    client.declare_group("hooks", "workers", max_attempts=9)
    app.task(stream="hooks", max_attempts=2)(lambda: None).enqueue()
    assert client.groups("hooks")[0].max_attempts == 9


def test_under_the_fixture_a_task_never_reaches_the_workers_own_address(tenure_server, server):
    app = tenure.Worker(server.address, tls_ca="/no/such/ca.pem")
    job = app.task(stream="sums")(lambda a, b: a + b).enqueue(1, 2)
    tenure_server.drain(app)
    assert job.result() == 3
    with tenure.Client(server.address) as elsewhere:
        assert elsewhere.streams() == []


def test_an_unreachable_cluster_is_unavailable(dead_address):
    app = tenure.Worker(dead_address)
    with pytest.raises(tenure.Unavailable):
        app.task(stream="sums")(lambda: None).using(timeout=0.2).enqueue()


def test_a_hand_on_cannot_be_dropped_by_completing_early(app, tenure_server):
    @app.task
    def second() -> None: ...

    @app.task(max_attempts=1)
    def first(completes_first: bool) -> None:
        if completes_first:
            tenure.current_message().complete()
            with pytest.raises(RuntimeError, match="has been completed already") as refused:
                second.enqueue_on_completion()
            seen.append(refused)
        else:
            second.enqueue_on_completion()
            tenure.current_message().complete()

    seen, _, job = [], first.enqueue(True), first.enqueue(False)
    tenure_server.drain(app)
    assert seen
    assert "complete() would drop the jobs of enqueue_on_completion" in reason_of(job)


def test_a_hand_on_that_is_lost_to_another_client_is_logged(app, tenure_server, client, caplog):
    @app.task
    def again() -> None:
        again.enqueue_on_completion()
        client.complete_many([tenure.current_message()])

    again.enqueue()
    tenure_server.drain(app)
    assert "had settled its message, so it has handed on nothing" in caplog.text


def test_a_plain_handler_can_hand_on_to_a_task(app, tenure_server, client):
    shout = app.task(stream="shouts")(lambda text: text.upper())
    app.handler("words", "g")(lambda message: shout.enqueue_on_completion(message.text))
    client.publish("words", "hello")
    tenure_server.drain(app)
    assert [shout.job(each).result() for each in client.replay("shouts")] == ["HELLO"]


async def test_there_is_no_job_outside_one_or_after_it(app, tenure_server):
    ended, leftovers = asyncio.Event(), []

    async def hand_on_late():
        await ended.wait()
        forgets.enqueue_on_completion()

    @app.task
    async def forgets() -> None:
        leftovers.append(asyncio.create_task(hand_on_late()))

    await forgets.aenqueue()
    await tenure_server.drain_async(app)
    ended.set()
    with pytest.raises(RuntimeError, match="has returned already"):
        await leftovers[0]
    for call in (tenure.current_message, forgets.enqueue_on_completion):
        with pytest.raises(RuntimeError, match="only inside a job"):
            call()


@pytest.mark.parametrize("backoff", [60, lambda attempts: 60], ids=["fixed", "function"])
async def test_a_refused_hand_on_fails_the_attempt(backoff, start_server):
    server = start_server(frozen=True, shards=1)
    app = tenure.Worker(server.address)
    second = app.task(stream="second")(lambda text: None)
    first = app.task(stream="first", backoff=backoff)(
        lambda: second.enqueue_on_completion("y" * 1000)
    )
    with tenure.Client(server.address) as client:
        client.declare_stream("second", max_bytes=10_000)
        second.enqueue("x" * 9500)
        job = first.enqueue()
        async with app.running(only=["first"]):
            await eventually(lambda: client.ledger("first", "workers").delayed)
            assert client.locate("first", "workers", *job.receipt[:2]).reason.startswith(
                "StreamFull"
            )
            client.purge("second", "workers")
            server.advance(60)
            assert await job.aresult(wait=PATIENCE) is None
        assert client.ledger("second", "workers").ready == 1


def test_a_cron_task_runs_once_in_each_slot(app, tenure_server, client):
    slots = []

    @app.cron("0 2 * * *", tz="Asia/Tokyo", max_inflight=1)
    def nightly(kind: str = "sales") -> None:
        slots.append(tenure.current_message().headers["tenure-scheduled-for"])

    for _ in range(3):
        tenure_server.drain(app)
        tenure_server.advance(timedelta(days=1))
    tenure_server.drain(app)
    assert len(set(slots)) == len(slots) == 3
    [schedule] = client.schedules()
    assert (schedule.name, schedule.cron, schedule.tz) == (
        nightly.stream,
        "0 2 * * *",
        "Asia/Tokyo",
    )


def test_a_bad_cron_line_stops_the_worker(app, tenure_server):
    app.cron("at two", stream="nightly")(lambda: None)
    with pytest.raises(tenure.InvalidArgument, match=r"the schedule of <lambda>: .*at two"):
        tenure_server.drain(app)
