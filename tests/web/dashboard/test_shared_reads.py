"""Many pages share one read, and none waits long for it."""

import asyncio

import pytest

from tenure import PermissionDenied, Unavailable
from tenure._web.dashboard.monitoring import shared_reads
from tenure._web.dashboard.monitoring.shared_reads import SharedReads
from tests.waiting import PATIENCE, eventually


class Source:
    """Each read takes the next answer that the test gives."""

    def __init__(self):
        self.answers, self.reads = asyncio.Queue(), 0

    async def read(self):
        self.reads += 1
        if isinstance(answer := await self.answers.get(), Exception):
            raise answer
        return answer


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            self.now += 1e-6
            return self.now

    monkeypatch.setattr(shared_reads, "time", clock := Clock())
    return clock


@pytest.fixture
def source():
    return Source()


@pytest.fixture
def get(source, clock):
    reads = SharedReads()

    def get(max_age_s=2, wait_s=PATIENCE, key=("key",), costly=False):
        reading = reads.get(key, source.read, max_age_s, costly=costly, wait_s=wait_s)
        return asyncio.create_task(reading)

    yield get
    reads.forget()


async def test_a_hundred_refreshes_make_one_read_in_each_period(get, source, clock):
    for period in (1, 2):
        source.answers.put_nowait(period)
        readings = await asyncio.gather(*(get() for _ in range(100)))
        assert ({each.value for each in readings}, source.reads) == ({period}, period)
        clock.now += 2.1


async def test_an_opened_page_never_gets_a_read_that_began_before_it(get, source):
    get()
    await eventually(lambda: source.reads == 1)
    opened = get(max_age_s=0)
    await asyncio.sleep(0)
    source.answers.put_nowait("before")
    source.answers.put_nowait("after")
    assert (await opened).value == "after"


async def test_a_slow_read_goes_on_alone_and_is_repeated_seldom(get, source, clock):
    first = await get(wait_s=0, costly=True)
    assert (first.value, first.error) == (None, None)
    clock.now += 10
    source.answers.put_nowait("counted")
    assert (await get(max_age_s=100)).value == "counted"
    clock.now += 40
    assert ((await get(max_age_s=0)).value, source.reads) == ("counted", 1)
    clock.now += 20
    again = await get()
    assert (again.value, again.is_stale, source.reads) == ("counted", False, 2)


async def test_an_outage_keeps_the_last_answer_as_stale_and_a_refusal_drops_it(get, source, clock):
    for answer in ("good", Unavailable("no leader")):
        source.answers.put_nowait(answer)
        clock.now += 5
        reading = await get()
    assert (reading.value, reading.is_stale, round(reading.age_s)) == ("good", True, 5)
    source.answers.put_nowait(PermissionDenied("no right"))
    assert (await get(max_age_s=0)).value is None


async def test_a_read_that_hangs_makes_the_last_answer_stale(get, source, clock):
    source.answers.put_nowait("good")
    await get()
    assert not (await get(max_age_s=0, wait_s=0)).is_stale
    clock.now += 6
    assert (await get(wait_s=0)).is_stale


async def test_an_old_answer_is_stale_from_the_start_of_its_next_read(get, source, clock):
    source.answers.put_nowait("good")
    await get()
    clock.now += 30
    assert (await get(wait_s=0)).is_stale


async def test_a_cheap_read_that_waited_for_an_election_does_not_rest(get, source, clock):
    await get(wait_s=0)
    clock.now += 3
    for answer in ("late", "next"):
        source.answers.put_nowait(answer)
    assert (await get()).value == "next"


async def test_a_lost_right_drops_the_answers_that_are_not_due(get, source):
    for key, answer in (("slow", "secret"), ("quick", "fine"), ("quick", PermissionDenied("no"))):
        source.answers.put_nowait(answer)
        await get(max_age_s=0, key=(key,))
    assert (await get(max_age_s=100, wait_s=0, key=("slow",))).value is None


async def test_the_number_of_reads_is_bounded(get):
    for number in range(1000):
        await get(wait_s=0, key=(number,))
    await eventually(lambda: len(asyncio.all_tasks()) <= 128 + 1)


async def test_a_page_is_told_that_it_got_an_earlier_answer(get, source):
    source.answers.put_nowait("earlier")
    assert not (await get()).is_behind
    hurried = await get(max_age_s=0, wait_s=0)
    assert (hurried.value, hurried.is_behind) == ("earlier", True)


async def test_a_failure_is_not_kept_for_as_long_as_an_answer(get, source, clock):
    for answer in (Unavailable("no leader"), "good"):
        source.answers.put_nowait(answer)
        clock.now += 2
        reading = await get(max_age_s=60)
    assert (reading.value, reading.error) == ("good", None)
