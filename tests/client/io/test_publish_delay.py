"""When the blocking client holds a publish back for those of other threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tenure
from tenure._core.promises import Promise
from tenure._io import publish_delay
from tests.waiting import until

MS = 0.001


class Threads:
    """Publishing threads, on a clock in milliseconds."""

    def __init__(self):
        self.now_ms = 0
        self.publish_delay = publish_delay.PublishDelay(lambda: self.now_ms * MS)

    def answered_together(self, threads, times=2):
        for _ in range(times):
            waiters = [self.publish_delay.note_publish(thread, Promise()) for thread in threads]
            assert self.hold_ms() == 0
            for waiter in waiters:
                waiter.set_result(None)

    def publish(self, thread, after_ms):
        self.now_ms += after_ms
        self.publish_delay.note_publish(thread, Promise())
        return self.hold_ms()

    def hold_ms(self):
        return round(self.publish_delay.hold_s() / MS, 6)


@pytest.fixture
def threads():
    return Threads()


def test_those_that_come_back_wait_for_the_last(threads):
    threads.answered_together([1, 2, 3])
    assert [threads.publish(thread, after_ms=2) for thread in (1, 2, 3)] == [3, 3, 0]


def test_a_lone_thread_never_waits(threads):
    threads.answered_together([1])
    assert threads.publish(1, after_ms=0) == 0


def test_threads_that_do_other_work_never_wait(threads):
    threads.answered_together([1, 2])
    threads.now_ms += 2
    threads.answered_together([3], times=1)
    assert threads.publish(1, after_ms=2) == 0


def test_nobody_waits_for_a_thread_that_does_not_loop(threads):
    threads.answered_together([1])
    threads.answered_together([2], times=1)
    assert threads.publish(1, after_ms=0) == 0


def test_a_gap_ends_the_wait(threads):
    threads.answered_together([1, 2, 3])
    assert threads.publish(1, after_ms=1) == 3
    threads.now_ms += 3
    assert threads.hold_ms() == 0
    assert threads.publish(2, after_ms=1) == 0


def test_a_newcomer_takes_the_others_along_at_once(threads):
    threads.answered_together([1, 2, 3])
    assert [threads.publish(thread, after_ms=1) for thread in (1, 9)] == [3, 0]


def test_no_publish_is_held_for_over_10_ms(threads):
    threads.answered_together(range(20))
    assert [threads.publish(thread, after_ms=2) for thread in range(5)] == [3, 3, 3, 2, 0]


def test_threads_that_never_come_back_are_forgotten(threads):
    for thread in range(1000):
        threads.now_ms += 1
        threads.answered_together([thread], times=1)
    assert len(threads.publish_delay._answered_at) <= 12


def test_a_real_client_holds_a_publish_until_the_other_thread_is_back(server, monkeypatch):
    monkeypatch.setattr(publish_delay, "_GAP_S", 3600)
    monkeypatch.setattr(publish_delay, "_QUICK_S", 3600)
    with tenure.Client(server.address) as client, ThreadPoolExecutor(1) as other:
        other.submit(client.publish, "jobs", "first").result()
        client.publish("jobs", "first")
        client.publish("jobs", "straight back")
        held = other.submit(client.publish, "jobs", "held")
        until(lambda: client._driver().publish_delay._send_at is not None)
        with tenure.Client(server.address) as reader:
            assert len(list(reader.replay("jobs"))) == 3
        assert (client.publish("jobs", "last").offset, held.result().offset) == (4, 3)
