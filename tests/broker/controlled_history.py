"""A random history that also uses limits, priorities, expiry, hand-ons, results and schedules."""

import math
from collections import Counter
from copy import deepcopy
from functools import partial

import pytest

from tenure_broker.outbox import TargetKey
from tenure_broker.testing import records
from tenure_proto import batches
from tenure_proto.batches import Controls, Item
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.commands_pb2 import (
    COMPLETE,
    Cancel,
    Command,
    Complete,
    Reschedule,
    Seek,
)
from tenure_proto.v1.jobs_pb2 import ResultResponse
from tenure_proto.v1.log_pb2 import Configure, Fire, Operation, OutboxRow, Receive, Relayed
from tenure_proto.v1.records_pb2 import DELAYED, INFLIGHT, READY, Batch
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import Rate, ScheduleInfo, Target
from tests.broker import model
from tests.broker.history import DURATIONS_MS, History

ELSEWHERE = Target(stream="far", stream_id=999, shard=1)
SCHEDULE_ID = 998


class ControlledHistory(History):
    def __init__(self, random, twins):
        super().__init__(random, twins)
        self.here = Target(stream="s", stream_id=self.stream_id, shard=0)
        self.outbox = []
        """The batches that wait to be relayed."""
        self.incoming, self.received = [], 0
        """Another shard's outbox for this one, and how many of its rows have been stored."""
        self.scheduled = self.last_slot_ms = None

    @property
    def wall_ms(self):
        return self.twins.epoch_ms + self.stream.time_ms

    def actions(self):
        if self.stream.rules == 1:
            return super().actions()
        return [
            *super().actions(),
            *[self.do_publish, self.do_poll, self.do_complete] * 3,
            *[self.do_update, self.do_cancel, self.do_reschedule] * 2,
            *[self.do_seek, self.do_relay, self.do_receive, self.do_fire, self.do_look],
            self.do_limit_keys_late,
        ]

    def stream_settings(self):
        settings = super().stream_settings()
        settings.dedupe_window_ms = self.random.choice([0, 1000, 4500])
        return settings

    def group_settings(self):
        settings = super().group_settings()
        settings.ordered = self.random.random() < 0.35
        for _ in range(self.random.randrange(3) if self.stream.rules > 1 else 0):
            self.change_a_limit(settings)
        return settings

    def change_a_limit(self, settings):
        choice = self.random.choice
        name, values = choice(
            [
                *[("fair", [True, True, True, False]), ("max_per_key", [0, 1, 1, 2])] * 2,
                ("max_inflight", [0, 2, 5]),
                ("rate", [Rate(), Rate(count=2, period_ms=1000), Rate(count=50, period_ms=60_000)]),
                ("burst", [0, 3]),
                ("keep_results_ms", [0, 2000, 6400, 20_000]),
            ]
        )
        settings.ClearField(name)
        settings.MergeFrom(type(settings)(**{name: choice(values)}))

    def items(self):
        items, choice = super().items(), self.random.choice
        if self.stream.rules == 1:
            return items
        priorities = choice([[0], [0], [5], [-100, -1, 0, 0, 7, 100]])
        lifetimes_ms = choice([[0], [0], [0], [3000], [0, *DURATIONS_MS]])
        dates_ms = choice([[0], [0], [0], [0, 1, self.wall_ms, self.wall_ms + 4000]])
        return [
            item.with_controls(
                Controls(
                    priority=choice(priorities),
                    expires_in_ms=choice(lifetimes_ms),
                    expires_at_ms=choice([0, *dates_ms]),
                    due_at_ms=0 if item.delay_ms else choice(dates_ms),
                    unique=bool(item.id) and choice([False, True]),
                )
            )
            for item in items
        ]

    def publish_each(self, items):
        # Without a window, a unique append stores those before it, which changes the batches.
        is_merged = self.stream.settings.dedupe_window_ms or self.stream.rules == 1
        super().publish_each(items if is_merged else items[:1])

    def set_settings(self, name, settings):
        info = self.shard.group("s", name)
        info.settings.CopyFrom(settings)
        self.twins.configure(Configure(group=info))
        self.stream.groups[name].update(settings)

    def do_update(self):
        name, group = self.any_group()
        settings = deepcopy(group.settings)
        self.change_a_limit(settings)
        settings.paused = self.random.random() < 0.1
        self.set_settings(name, settings)

    def do_limit_keys_late(self):
        """Turn on `max_per_key` while records are Inflight that were leased without their keys."""
        name, group = self.any_group()
        settings = deepcopy(group.settings)
        settings.fair, settings.max_per_key = False, 0
        self.set_settings(name, deepcopy(settings))
        publish = partial(self.publish, [Item(b"late", key="A")])
        poll = partial(self.poll, name, group)
        limit = partial(self.set_settings, name, settings)
        settings.max_per_key = 1
        for step in (publish, poll, limit, publish, poll):
            self.catch_up()
            step()

    def any_offset(self):
        return len(self.stream.records) - self.random.randrange(len(self.stream.records) + 1) // 2

    def do_cancel(self):
        (name, group), offset = self.any_group(), self.any_offset()
        outcome = self.twins.run(Command(cancel=Cancel(stream="s", group=name, offset=offset)))
        assert outcome.changed.changed == group.cancel(offset)

    def do_reschedule(self):
        (name, group), offset = self.any_group(), self.any_offset()
        delay_ms = self.random.choice([0, *DURATIONS_MS])
        due = self.random.choice([{"delay_ms": delay_ms}, {"due_at_ms": self.wall_ms + delay_ms}])
        command = Command(reschedule=Reschedule(stream="s", group=name, offset=offset, **due))
        assert self.twins.run(command).changed.changed == group.reschedule(offset, delay_ms)

    def do_seek(self):
        name, group = self.any_group()
        settings, paused = group.settings, deepcopy(group.settings)
        paused.paused = self.random.random() < 0.8
        self.set_settings(name, paused)
        seek = Command(seek=Seek(stream="s", group=name))
        if group.at("inflight") or not paused.paused:
            with pytest.raises(RefusedError, match=r"not paused|Inflight"):
                self.twins.run(seek)
        elif self.may_replace_a_group():
            self.twins.run(seek)
            self.deliveries = [each for each in self.deliveries if each[0] != name]
            new = self.stream.groups[name] = model.Group(self.stream, paused)
            new.rate_used, new.rate_used_at_ms = group.rate_used, group.rate_used_at_ms
        self.catch_up()
        self.set_settings(name, settings)

    def do_complete(self):
        """Complete jobs with results, and hand on records to this shard and to another."""
        if not self.deliveries:
            return
        name, jobs = self.random.choice(self.deliveries[-self.random.choice([1, 1, 5]) :])
        group, lease = self.stream.groups[name], jobs[0].lease
        offsets = sorted({job.offset for job in self.random.choices(jobs, k=len(jobs))})
        held = [offset for offset in offsets if group.may_settle(offset, lease, COMPLETE)]
        command = Complete(lease=lease, offsets=offsets)
        for offset in offsets:
            if self.random.random() < 0.5:
                command.results.add(offset=offset, value=self.random.choice([b"", b"done"]))
        here, there = self.hand_on(command, self.here, held), self.hand_on(command, ELSEWHERE, held)
        if here and self.stream.is_full(len(batches.encode(here))):
            with pytest.raises(RefusedError, match="is full"):
                self.twins.run(Command(complete=command))
            return
        lost = self.twins.run(Command(complete=command)).settled.lost
        assert [each.first_offset + at for each in lost for at in range(each.count)] == [
            offset for offset in offsets if not group.settle(offset, lease, COMPLETE, 0, "")
        ]
        for result in command.results:
            if result.offset in held:
                group.jobs[result.offset].result = result.value
        if here:
            self.stream.publish(here, must_fit=False)
        if there:
            self.outbox.append(batches.encode(there))

    def hand_on(self, command, target, held):
        """Perhaps add records for a target. Return those that must be published."""
        if self.random.random() < 0.4:
            return []
        items = self.items()[:3]
        offsets = self.random.choices(command.offsets, k=len(items))
        command.hand_ons.add(target=target, batch=batches.encode(items), offsets=offsets)
        return [item for item, offset in zip(items, offsets, strict=True) if offset in held]

    def do_relay(self):
        rows = list(self.shard.outbox.rows(TargetKey.of(ELSEWHERE), 0))
        if rows:
            count = self.random.randint(1, len(rows))
            relayed = Operation(
                relayed=Relayed(target=ELSEWHERE, sequence=rows[count - 1].sequence)
            )
            self.twins.apply(relayed, relayed)
            del self.outbox[:count]

    def do_receive(self):
        """Take the next row of another shard's outbox, after some that were relayed before."""
        if self.received == len(self.incoming):
            self.incoming.append((self.items(), self.wall_ms - self.random.choice([0, 2000])))
        rows = [
            OutboxRow(sequence=10 * number, batch=batches.encode(items), wall_ms=sent_ms)
            for number, (items, sent_ms) in enumerate(self.incoming, 1)
        ][-self.random.randint(1, 3) :]
        receive = Receive(source=1, target=self.here, rows=rows)
        [received] = self.twins.apply(Operation(receive=receive)).results
        items, sent_ms = self.incoming[-1]
        if self.stream.publish([model.sent_at(item, sent_ms) for item in items]) is None:
            assert received.refused.reason == Refusal.STREAM_FULL
            assert received.sequence < rows[-1].sequence
        else:
            self.received += 1
            assert (received.sequence, received.HasField("refused")) == (rows[-1].sequence, False)

    def do_fire(self):
        """Fire the present time as a slot, which may have fired already."""
        if self.scheduled is None or self.random.random() < 0.3:
            self.scheduled = Item(b"tick", self.random.choice("AB")).with_controls(Controls(3))
            batch = batches.encode([self.scheduled])
            info = ScheduleInfo(
                id=SCHEDULE_ID, batch=batch, target=self.here, first_ms=self.wall_ms
            )
            self.twins.configure(Configure(schedule=info))
        for _ in range(2):
            fire = Fire(schedule_id=SCHEDULE_ID, slot_ms=self.wall_ms, slot="now", next_ms=2**50)
            [has_fired] = self.twins.apply(Operation(fire=fire)).results
            item = Item(b"tick", self.scheduled.key, headers={"tenure-scheduled-for": "now"})
            is_new = self.last_slot_ms != self.wall_ms
            published = self.stream.publish([item.with_controls(Controls(3))]) if is_new else None
            assert has_fired == (published is not None)
            if has_fired:
                self.last_slot_ms = self.wall_ms
            self.catch_up()

    def check(self):
        super().check()
        outbox = self.shard.outbox
        if self.stream.rules > 1:
            assert [row.batch for row in outbox.rows(TargetKey.of(ELSEWHERE), 0)] == self.outbox
        assert outbox.records == sum(len(Batch.FromString(b).payload_sizes) for b in self.outbox)

    def do_check_each_record(self):
        super().do_check_each_record()
        if self.stream.rules > 1:
            self.do_look()

    def do_look(self):
        for name, group in self.stream.groups.items():
            self.check_found(name, group)
            self.check_peeked(name, group)
            self.check_dead_letters(name, group)
            for job in group.jobs.values():
                self.check_result(name, group, job)

    def check_found(self, name, group):
        for record_id in "123456":
            if offsets := group.with_id(record_id, "waiting", "inflight", "dead"):
                newest = group.locate(max(offsets))
                newest.published_ms = self.stream.epoch_ms + self.stream.records[newest.offset][1]
                assert self.shard.find("s", name, record_id) == newest
            else:
                with pytest.raises(RefusedError, match="no unfinished or dead job"):
                    self.shard.find("s", name, record_id)

    def check_peeked(self, name, group):
        key = self.random.choice([None, "", "A"])
        for state in (READY, DELAYED, INFLIGHT):
            pages = [self.shard.peek("s", name, state, key, None)]
            while pages[-1].cursor:
                pages.append(self.shard.peek("s", name, state, key, pages[-1].cursor))
            assert [(*next(records(c)), at) for page in pages for c, at in page.records] == [
                (job.offset, self.stream.records[job.offset][0], group.locate(job.offset))
                for job in group.jobs.values()
                if group.state(job) == state and key in (None, job.key)
            ]

    def check_dead_letters(self, name, group):
        letters, cursor = [], None
        while cursor is None or cursor.ByteSize():
            page = self.shard.dead_letters("s", name, cursor, key="A", reason="why")
            letters, cursor = [*letters, *(each.offset for each in page.letters)], page.cursor
        dead = group.at("dead")
        assert letters == [job.offset for job in dead if (job.key, job.reason) == ("A", "why")]
        counts, cursor = Counter(), None
        while cursor is None or cursor.ByteSize():
            page = self.shard.count_dead("s", name, cursor)
            counts.update({each.reason: each.letters for each in page.counts})
            cursor = page.cursor
        assert counts == Counter(job.reason for job in dead)

    def check_result(self, name, group, job):
        try:
            found = self.shard.result("s", name, job.offset)
        except RefusedError:
            assert job.ended_ms is not None
            assert job.known_from_ms == -math.inf
            return
        if job.place in ("waiting", "inflight"):
            assert found.status == ResultResponse.UNFINISHED
        elif job.place == "dead":
            assert (found.status, found.reason) == (ResultResponse.FAILED, job.reason)
        else:
            assert self.stream.time_ms < job.ended_ms + group.keep_results_ms()
            assert found == (
                ResultResponse(status=ResultResponse.COMPLETED, result=job.result)
                if job.place == "completed"
                else ResultResponse(status=ResultResponse.FAILED, reason=job.place)
            )

    def check_nothing_is_left_behind(self):
        while self.outbox:
            self.do_relay()
        if self.random.random() < 0.5:
            self.twins.configure(Configure(delete_schedule_id=SCHEDULE_ID))
            super().check_nothing_is_left_behind()
        else:
            self.twins.configure(Configure(delete_stream_id=self.stream_id))
            assert self.tables_with_rows() == {"shard", "streams", "stream_names"}
