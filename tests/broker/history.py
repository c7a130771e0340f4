"""A random history, on which the shard must agree with a naive model and with its twin."""

from itertools import count

import pytest

from tenure_broker import RULES
from tenure_broker.log import batch_cache, batch_store, id_table
from tenure_broker.queue import key_queues, open_keys, streams, turns
from tenure_broker.storage import budget, payload_files
from tenure_broker.testing import records
from tenure_proto.batches import Item
from tenure_proto.refusals import RefusedError
from tenure_proto.units import MIB
from tenure_proto.v1.commands_pb2 import (
    COMPLETE,
    EXTEND,
    FAIL,
    RELEASE,
    RETRY,
    RETRY_AFTER,
    Command,
    Sweep,
)
from tenure_proto.v1.log_pb2 import Configure
from tenure_proto.v1.settings_pb2 import GroupSettings, StreamSettings
from tests.broker import model
from tests.broker.small_index import shrink_id_index

CONSUMERS = ["w1", "w2", "w3"]
DURATIONS_MS = [100, 1000, 3000, 9000]


class History:
    """Each `do_` method does one random thing to the shard and to the model."""

    def __init__(self, random, twins):
        self.random = random
        self.twins = twins
        self.shard = twins.shard
        self.stream = model.Stream(self.stream_settings(), twins.epoch_ms)
        self.stream_id = twins.add_stream("s", self.stream.settings)
        # A second stream pushes the first out of a small cache.
        self.other_id = twins.add_stream("other")
        self.deliveries = []
        self.configuration = b""
        self.sweeps_overtaken = set()
        self.do_declare()

    def stream_settings(self):
        return StreamSettings(
            max_age_ms=self.random.choice([2000, 20_000]),
            max_bytes=self.random.choice([0, 200, 400]),
            dedupe_window_ms=4500,
        )

    def group_settings(self):
        return GroupSettings(
            lease_ms=3000,
            max_attempts=self.random.randint(1, 3),
            ordered=self.random.random() < 0.6,
        )

    def items(self):
        choice = self.random.choice
        names, ids = choice([[""], ["", "A", "A", "B", "C"]]), choice([[""], ["", *"123456"]])
        delays_ms = choice([[0], [0], [0, 0, *DURATIONS_MS], [0, 9000, 30_000, 30_000]])
        return [
            Item(self.random.randbytes(3), choice(names), choice(ids), None, choice(delays_ms))
            for _ in range(self.random.randint(1, 8))
        ]

    def may_replace_a_group(self):
        """Otherwise how much is trimmed would depend on how soon its rows are collected."""
        waiting_bytes = self.stream.waiting_bytes()
        return not (waiting_bytes and self.stream.is_over(self.stream.log_bytes() + waiting_bytes))

    def any_group(self):
        return self.random.choice(list(self.stream.groups.items()))

    def do_declare(self):
        name = self.random.choice("gh")
        wanted = self.group_settings()
        if name in self.stream.groups:
            if not self.may_replace_a_group():
                return
            self.twins.configure(Configure(delete_group_id=self.shard.group("s", name).id))
            self.deliveries = [each for each in self.deliveries if each[0] != name]
            del self.stream.groups[name]
            self.catch_up()
        self.twins.add_group("s", name, wanted)
        self.stream.groups[name] = model.Group(self.stream, wanted)

    def do_publish(self):
        self.publish(self.items())

    def publish(self, items):
        end = len(self.stream.records)
        if end % 2 and not self.stream.settings.max_bytes:
            self.publish_each(items)
            return
        repeats = self.stream.publish(items)
        if repeats is None:
            with pytest.raises(RefusedError, match="is full"):
                self.twins.publish("s", items)
            return
        appended = self.twins.publish("s", items)
        assert appended.first_offset == end
        assert appended.duplicate_indexes == list(repeats)
        assert appended.duplicate_offsets == list(repeats.values())

    def publish_each(self, items):
        """An append for each item, all in one entry."""
        receipts = []
        for part in [items] if self.stream.rules > 1 else [[item] for item in items]:
            offsets = count(len(self.stream.records))
            repeats = self.stream.publish(part)
            receipts += [repeats[at] if at in repeats else next(offsets) for at in range(len(part))]
        outcomes = self.twins.publish_together([("s", [item]) for item in items])
        appends = [outcome.appended for outcome in outcomes]
        assert [[*each.duplicate_offsets, each.first_offset][0] for each in appends] == receipts

    def do_poll(self):
        self.poll(*self.any_group())

    def poll(self, name, group):
        consumer, limit = self.random.choice(CONSUMERS), self.random.choice([1, 2, 5, 50])
        skip = self.random.random() < 0.4
        jobs = self.twins.poll("s", name, consumer, limit, skip_suspects=skip)
        picked = self.expected_pick(group, jobs, consumer, limit, skip)
        items = [self.stream.records[job.offset][0] for job in picked]
        assert [(*job[:3], job.item.controls) for job in jobs] == [
            (job.offset, item, job.attempts + 1, item.controls)
            for job, item in zip(picked, items, strict=True)
        ]
        if jobs:
            assert all(earlier[0].lease != jobs[0].lease for _, earlier in self.deliveries)
            group.grant(picked, consumer, jobs[0].lease)
            self.deliveries.append((name, jobs))

    def expected_pick(self, group, jobs, consumer, limit, skip):
        if group.has_exact_order:
            return group.pick(consumer, limit, skip_suspects=skip)
        places = {job.offset: place for place, job in enumerate(jobs)}

        def as_leased(job):
            # What ended the lease early can only have been a suspect.
            return places.get(job.offset, len(jobs)), not group.runs_alone(job)

        if skip and any(map(group.runs_alone, group.grantable())):
            return [job for job in map(group.jobs.get, places) if job in group.in_order(as_leased)]
        return group.pick(consumer, limit, skip_suspects=skip, tie_break=as_leased)

    def do_settle(self):
        if not self.deliveries:
            return
        name, jobs = self.random.choice(self.deliveries[-self.random.choice([1, 2, 5]) :])
        group = self.stream.groups[name]
        jobs = self.random.choices(jobs, k=self.random.randint(1, 2 * len(jobs)))
        verb = self.random.choice([COMPLETE, COMPLETE, RETRY, RETRY_AFTER, FAIL, RELEASE, EXTEND])
        duration_ms = self.random.choice(DURATIONS_MS + [0] * 4 * (verb != EXTEND))
        reason = self.random.choice(["", "why"])
        lost = self.twins.settle(verb, jobs, duration_ms, reason)
        refused = [
            offset
            for offset in sorted({job.offset for job in jobs})
            if not group.settle(offset, jobs[0].lease, verb, duration_ms, reason)
        ]
        group.catch_up()
        assert [(offset, group.state(group.jobs[offset])) for offset in refused] == [
            (each.first_offset + place, each.state) for each in lost for place in range(each.count)
        ]

    def do_sweep_dead(self):
        name, group = self.any_group()
        action = self.random.choice([Sweep.REDRIVE, Sweep.REDRIVE, Sweep.DISCARD])
        sweep = Sweep(stream="s", group=name, action=action, all=self.random.random() < 0.5)
        if not sweep.all:
            sweep.offsets.extend(self.random.choices(range(len(self.stream.records) + 2), k=20))
        dead = [job for job in group.at("dead") if sweep.all or job.offset in sweep.offsets]
        for job in self.swept(sweep, dead):
            job.place = "discarded"
            if action == Sweep.REDRIVE:
                group.redrive(job)

    def do_purge(self):
        name, group = self.any_group()
        before_ms = self.stream.time_ms - self.random.choice([-1, *DURATIONS_MS])
        sweep = Sweep(
            stream="s", group=name, action=Sweep.PURGE, before_ms=self.twins.epoch_ms + before_ms
        )
        old = [job for job in group.at("waiting") if self.stream.records[job.offset][1] < before_ms]
        for job in self.swept(sweep, old):
            job.place = "purged"

    def swept(self, sweep, jobs):
        """Run a sweep that must take just these jobs, and yield each once the shard has taken it.

        Each step is an entry of its own, so retention acts on what a sweep has half done. A
        redriven record may block the one that pinned the log, while later ones are still dead.
        """
        while (step := self.twins.run(Command(sweep=sweep)).swept).HasField("cursor"):
            sweep.cursor.CopyFrom(step.cursor)
            passed = sum(job.offset < step.cursor.next_offset for job in jobs)
            # Besides, a purge takes all the fresh records at once. They are the last ones.
            fresh = step.count - passed
            assert fresh == 0 or (fresh > 0 and sweep.action == Sweep.PURGE)
            yield from jobs[:passed] + jobs[len(jobs) - fresh :]
            jobs = jobs[passed : len(jobs) - fresh]
            # Catch up only for retention, so that other steps still meet overdue timers.
            if self.stream.catch_up():
                self.twins.advance()
                self.sweeps_overtaken.add(sweep.action)
        assert step.count == len(jobs)
        yield from jobs

    def do_advance(self):
        duration_ms = self.random.choice(DURATIONS_MS)
        self.stream.time_ms += duration_ms
        self.twins.advance(duration_ms)

    def do_take_over(self):
        gap_ms = self.random.choice([0, *DURATIONS_MS])
        self.stream.take_over(gap_ms)
        self.twins.take_over(gap_ms, self.random.getrandbits(64))

    def do_activate(self):
        self.stream.rules = RULES
        self.twins.activate()

    def do_disturb(self):
        twins = self.twins
        self.random.choice([twins.save_twin, twins.crash_twin, twins.import_twin])()
        assert twins.twin.configuration == self.shard.configuration == self.configuration
        if self.stream.rules == RULES:
            self.configuration = b"members after entry %d" % self.shard.applied[0]
            twins.reconfigure(self.configuration)

    def catch_up(self):
        self.twins.advance()
        self.stream.catch_up()
        assert self.shard.end_offset("other") == 0

    def check(self):
        assert self.shard._streams.named("s").state.waiting_bytes == self.stream.waiting_bytes()
        for name, group in self.stream.groups.items():
            assert self.shard.ledger("s", name) == group.ledger()
            self.check_grantable(self.shard.group("s", name).id, group)
            self.check_oldest_ready(name, group)
        chunks = self.shard.chunks("s", self.stream.first, MIB)
        assert [each.batch for each in chunks] == [each.encoded for each in self.stream.batches]
        assert (
            list(self.twins.replay("s"))
            == [(offset, item) for offset, (item, _) in enumerate(self.stream.records)][
                self.stream.first :
            ]
        )

    def check_grantable(self, group_id, group):
        in_order, ready = group.in_order(), self.shard.ready(group_id)
        least = min(len(in_order), group.room())
        assert least <= ready <= (len(group.grantable()) if group.settings.max_per_key else least)
        assert bool(ready) == bool(least)
        has_suspects = any(map(group.runs_alone, group.grantable()))
        if has_suspects and not group.has_exact_order:
            return
        for consumer in CONSUMERS:
            assert self.shard.can_grant(group_id, consumer) == bool(group.pick(consumer, 1))
            if self.stream.rules > 1 and group.pick(consumer, 1, skip_suspects=True):
                assert self.shard.can_grant(group_id, consumer, skip_suspects=True)
        if any(map(group.runs_alone, in_order[:1])):
            assert self.shard.has_suspect(group_id)
        elif not has_suspects:
            assert not self.shard.has_suspect(group_id)

    def check_oldest_ready(self, name, group):
        ledger = self.shard.ledger("s", name, with_oldest=True)
        if bounds := group.oldest_ready_ms():
            least_ms, most_ms = bounds
            assert least_ms <= ledger.oldest_ready_at_ms - self.twins.epoch_ms <= most_ms
        else:
            assert not ledger.HasField("oldest_ready_at_ms")

    def do_check_each_record(self):
        for name, group in self.stream.groups.items():
            for offset in range(len(self.stream.records)):
                if location := group.locate(offset):
                    assert self.shard.locate("s", name, offset) == location
                else:
                    with pytest.raises(RefusedError, match=r"never had|retention has removed"):
                        self.shard.locate("s", name, offset)
            assert [
                (letter.offset, letter.attempts, letter.reason)
                for letter in self.twins.dead_letters("s", name)
            ] == [(job.offset, job.attempts, job.reason) for job in group.at("dead")]
        needed = self.stream.offsets_at("waiting", "inflight", "dead")
        needed.update(self.stream.reserved_offsets())
        for offset, (item, _) in enumerate(self.stream.records):
            if offset >= self.stream.first or offset in needed:
                assert list(records(self.shard.read("s", offset))) == [(offset, item)]
            else:
                with pytest.raises(RefusedError, match="retention has removed"):
                    self.shard.read("s", offset)

    def actions(self):
        actions = [self.do_publish] * 4 + [self.do_poll, self.do_settle] * 7
        actions += [self.do_advance] * 4 + [self.do_sweep_dead] * 2
        actions += [self.do_purge, self.do_take_over, self.do_disturb, self.do_check_each_record]
        return actions

    def play(self, steps, activation_step):
        for step in range(steps):
            if step == activation_step:
                self.do_activate()
            elif self.random.random() < 0.04:
                self.do_declare()
            else:
                self.random.choice(self.actions())()
            self.catch_up()
            self.check()
        self.do_check_each_record()
        self.twins.compare()

    def tables_with_rows(self):
        self.twins.advance(60_000)
        self.shard.save()
        store = self.shard._store
        return {table.name for table in store.tables if store.first(table)} - {"meta"}

    def check_nothing_is_left_behind(self):
        if self.random.random() < 0.5:
            for name in self.stream.groups:
                self.twins.configure(Configure(delete_group_id=self.shard.group("s", name).id))
            assert self.tables_with_rows() == {"shard", "streams", "stream_names"}
        self.twins.configure(Configure(delete_stream_id=self.stream_id))
        self.twins.configure(Configure(delete_stream_id=self.other_id))
        assert self.tables_with_rows() == {"shard"}
        assert self.shard.next_due_ms() is None


def cramp(monkeypatch):
    """Make steps and caches so small that a short history outgrows them."""
    monkeypatch.setattr(budget, "STEP_ROWS", 3)
    monkeypatch.setattr(key_queues, "FRONT_LENGTH", 2)
    monkeypatch.setattr(key_queues, "REFILL_LENGTH", 2)
    monkeypatch.setattr(key_queues, "MAX_CACHED", 2)
    monkeypatch.setattr(id_table, "GENERATION_IDS", 2)
    shrink_id_index(monkeypatch)
    monkeypatch.setattr(key_queues, "UNKEYED_FRONT_FACTOR", 2)
    monkeypatch.setattr(open_keys, "MAX_UNSAVED", 2)
    monkeypatch.setattr(turns, "MAX_CACHED_PAGES", 1)
    monkeypatch.setattr(streams, "MAX_CACHED", 0)
    monkeypatch.setattr(batch_cache, "NEWEST_BYTES", 2048)
    monkeypatch.setattr(batch_store, "LARGE_BYTES", 20)
    monkeypatch.setattr(payload_files, "SPARE_BYTES", 4096)
