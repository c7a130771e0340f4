"""When a client that makes no call asks for the list of the nodes."""

import pytest

from tenure._core.net.refresh import Refresh
from tenure._core.scheduler import Scheduler


class Timeline:
    def __init__(self):
        self.now = 0
        self.probes = []
        self._scheduler = Scheduler(lambda: self.now, lambda: None)
        self.refresh = Refresh(
            self._scheduler,
            lambda: self.probes.append((self.now, "one")),
            lambda: self.probes.append((self.now, "all")),
        )

    def wait_until(self, end):
        while (due := self._scheduler.run()) <= end:
            self.now = due
        self.now = end


@pytest.fixture
def timeline():
    return Timeline()


def test_a_client_that_never_connected_asks_nobody(timeline):
    timeline.wait_until(3600)
    assert timeline.probes == []


def test_one_node_is_asked_and_then_all_until_a_list_comes(timeline):
    timeline.refresh.listed(is_current=True)
    timeline.wait_until(23)
    timeline.refresh.listed(is_current=True)
    timeline.wait_until(28)
    retries = [(at, "all") for at in (5.5, 6.5, 8.5, 12.5, 17.5, 22.5)]
    assert timeline.probes == [(5, "one"), *retries, (28, "one")]


@pytest.mark.parametrize(("is_current", "due"), [(True, 9), (False, 5)])
def test_only_a_current_list_puts_the_next_refresh_off(timeline, is_current, due):
    timeline.refresh.listed(is_current=False)
    timeline.wait_until(4)
    timeline.refresh.listed(is_current=is_current)
    timeline.wait_until(9)
    assert timeline.probes[0] == (due, "one")
