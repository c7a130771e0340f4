"""One consumer drains for a suspected poison message, and the others go on."""

import contextlib
import threading

import pytest

from tenure import Client, TenureError
from tenure_cluster.shard.drains import FIRST_DRAIN_MS, Drains
from tests.waiting import PATIENCE, until

LONG_LEASE_S = 3600
DRAIN_S = FIRST_DRAIN_MS / 1000


class Busy:
    """A consumer that holds one long job, and completes every other job at once."""

    def __init__(self, client, consumers):
        self.done, self.long = [], None
        self.messages = consumers.enter_context(client.consume("s", "g", prefetch=4))
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self):
        for message in self.messages:
            if message.text != "long" or message.attempts > 1:
                self.done.append((message.text, message.attempts, self.long is None))
                with contextlib.suppress(TenureError):  # The test may end just then.
                    message.complete()
            elif self.long is None:
                self.long = message
            else:
                message.release()

    def finish_long_job(self):
        long, self.long = self.long, None
        long.complete()

    def count(self, text):
        return sum(each == text for each, _, _ in self.done)


class Scene:
    """Some busy consumers, and the jobs of another that is about to die."""

    def __init__(self, client, consumers, *, shards=1, suspects=1, ordered=False, busy=3):
        self.client, self._serial = client, 0
        client.declare_stream("s", shards=shards)
        client.declare_group("s", "g", lease=LONG_LEASE_S, max_attempts=2, ordered=ordered)
        self._publish("suspect", suspects)
        self._doomed = []
        while len(self._doomed) < suspects:
            self._doomed += client.poll("s", "g", limit=suspects, wait=PATIENCE)
        self.busy = []
        for _ in range(busy):
            self.busy.append(consumer := Busy(client, consumers))
            self._publish("long", 1)
            until(lambda consumer=consumer: consumer.long)

    def _publish(self, text, count):
        for _ in range(count):
            self._serial += 1
            self.client.publish("s", text, key=str(self._serial))

    def kill_worker(self, advance=lambda seconds: None, shard=None):
        for message in self._doomed:
            if shard in (None, message.shard):
                message.extend(0.1)
        advance(0.2)

    def who_drains(self):
        """Publish jobs until all but one consumer have run some, and that one runs no more."""

        def idle_in_a_round():
            before = [each.count("short") for each in self.busy]
            self._publish("short", 30)
            until(lambda: sum(each.count("short") for each in self.busy) == sum(before) + 30)
            idle = [c for c, n in zip(self.busy, before, strict=True) if c.count("short") == n]
            return idle[0] if len(idle) == 1 else None

        return until(lambda: (found := idle_in_a_round()) is idle_in_a_round() and found)

    def suspects_run(self):
        return [run for each in self.busy for run in each.done if run[0] == "suspect"]


@pytest.fixture
def make_scene():
    with contextlib.ExitStack() as stack:
        yield lambda address, **options: Scene(
            stack.enter_context(Client(address)), stack, **options
        )


@pytest.mark.parametrize(
    "options",
    [{}, {"suspects": 20}, {"ordered": True, "suspects": 5}, {"shards": 3}],
    ids=["one", "several", "ordered", "sharded"],
)
def test_one_consumer_drains_and_then_runs_every_suspect_alone(node, make_scene, options):
    scene, suspects = make_scene(node.address, **options), options.get("suspects", 1)
    scene.kill_worker(node.advance)

    draining = scene.who_drains()
    assert scene.suspects_run() == []
    draining.finish_long_job()

    until(lambda: draining.count("suspect") == suspects)
    assert scene.suspects_run() == [("suspect", 2, True)] * suspects


def test_shards_with_suspects_of_one_crash_choose_the_same_consumer(node, make_scene):
    scene = make_scene(node.address, shards=3, suspects=12)
    scene.kill_worker(node.advance)

    scene.who_drains().finish_long_job()

    until(lambda: len(scene.suspects_run()) == 12)
    assert set(scene.suspects_run()) == {("suspect", 2, True)}


@pytest.mark.parametrize("busy", [2, 3])
def test_one_consumer_drains_though_each_shard_has_chosen_another(node, make_scene, busy):
    scene = make_scene(node.address, shards=3, suspects=12, busy=busy)
    scene.kill_worker(node.advance, shard=0)
    for shard in (1, 2):
        scene.who_drains()
        node.advance(shard * DRAIN_S)  # The shards that have suspects move on to their next drains.
        scene.kill_worker(node.advance, shard=shard)

    scene.who_drains().finish_long_job()

    until(lambda: len(scene.suspects_run()) == 12)
    assert set(scene.suspects_run()) == {("suspect", 2, True)}


@pytest.mark.parametrize("shards", [1, 3])
def test_a_consumer_whose_job_outlasts_its_drain_goes_back_to_work(node, make_scene, shards):
    scene = make_scene(node.address, shards=shards)
    scene.kill_worker(node.advance)
    first = scene.who_drains()

    node.advance(DRAIN_S)

    until(lambda: scene.who_drains() is not first)
    first.finish_long_job()
    until(lambda: first.count("suspect"))


def test_another_drains_when_the_chosen_consumer_leaves(node, make_scene):
    scene = make_scene(node.address)
    scene.kill_worker(node.advance)
    first = scene.who_drains()

    scene.busy.remove(first)
    first.messages.close()

    scene.who_drains().finish_long_job()
    until(scene.suspects_run)


def test_a_poll_takes_a_suspect_that_busy_consumers_have_skipped(node, wire, make_scene):
    scene = make_scene(node.address, suspects=2)
    scene.kill_worker(node.advance)
    draining = scene.who_drains()

    [unary] = wire.poll("s", "g", limit=9)
    [polled] = scene.client.poll("s", "g", limit=9)

    assert (polled.offset, polled.attempts) == (1, 2)
    assert (unary.record.offset, unary.attempts) == (0, 2)
    before = draining.count("short")
    until(lambda: scene.client.publish("s", "short") and draining.count("short") > before)


def test_the_others_go_on_after_a_failover(cluster, make_scene):
    scene = make_scene(cluster.address)
    scene.kill_worker()
    scene.who_drains()
    [shard] = scene.client.streams()[0].shard_ids

    cluster.kill(scene.client.status().shards[shard].leader)

    scene.who_drains().finish_long_job()
    assert until(scene.suspects_run) == [("suspect", 2, True)]


def test_drains_go_round_and_double_until_one_succeeds():
    drains, now_ms, seen = Drains(), 0, []
    drains.choose(7, "cab")
    for _ in range(4):
        seen.append((drains.consumer(7), (drains.due_ms - now_ms) // FIRST_DRAIN_MS))
        now_ms = drains.due_ms
        assert (drains.advance(now_ms - 1), drains.advance(now_ms)) == ([], [7])
        drains.choose(7, "cab")
    drains.drained(7)

    assert seen == [("a", 1), ("b", 2), ("c", 4), ("a", 8)]
    assert (drains.consumer(7), drains.due_ms) == ("b", now_ms + FIRST_DRAIN_MS)
