"""The commands of the transcripts that use what rules 2 added."""

from tenure_broker.outbox import TargetKey
from tenure_broker.testing import records
from tenure_proto import batches, rates
from tenure_proto.batches import Controls
from tenure_proto.units import format_duration, parse_duration_ms
from tenure_proto.v1.commands_pb2 import Cancel, Command, Complete, Reschedule, Seek, Settle, Verb
from tenure_proto.v1.jobs_pb2 import ResultResponse
from tenure_proto.v1.log_pb2 import Configure, Fire, Operation, OutboxRow, Receive, Relayed
from tenure_proto.v1.records_pb2 import Batch, State
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import ScheduleInfo, Start, Target
from tests.broker.stage import Stage, show

FAR = Target(stream="far", stream_id=1000, shard=1)
"""A stream on another shard."""


class JobStage(Stage):
    def __init__(self, path):
        super().__init__(path)
        self.stream_ids = {}
        """By name. They stay after a deletion, as in what is on its way to such a stream."""

    def wall_ms(self, text):
        """Read `@1h`: that long after the start, by the wall clock."""
        return self.position(text).time_ms

    def target(self, name):
        return (
            FAR if name == "far" else Target(stream=name, stream_id=self.stream_ids.get(name, 99))
        )

    def stream(self, name, **settings):
        super().stream(name, **settings)
        self.stream_ids[name] = self.shard.stream(name).id

    def items(self, *payloads, priority=0, expires="0", due="", unique="", **options):
        is_dated = expires.startswith("@")
        controls = Controls(
            priority=int(priority),
            expires_in_ms=0 if is_dated else parse_duration_ms(expires),
            expires_at_ms=self.wall_ms(expires) if is_dated else 0,
            due_at_ms=self.wall_ms(due) if due else 0,
            unique=bool(unique),
        )
        return [item.with_controls(controls) for item in super().items(*payloads, **options)]

    def set(self, stream, group, rate=None, keep_results=None, **counts):
        info = self.shard.group(stream, group)
        if rate is not None:
            info.settings.rate.CopyFrom(rates.parse(rate))
        if keep_results is not None:
            info.settings.keep_results_ms = parse_duration_ms(keep_results)
        for name, value in counts.items():
            setattr(info.settings, name, int(value) if value.isdigit() else value == "yes")
        self.driver.configure(Configure(group=info))

    def next_lease(self, stream, group):
        due_ms = self.shard.next_lease_ms(self.shard.group(stream, group).id)
        return f"in {format_duration(max(0, due_ms - self.driver.time_ms))}"

    def cancel(self, stream, group, offset):
        return self.change(Command(cancel=Cancel(stream=stream, group=group, offset=int(offset))))

    def reschedule(self, stream, group, offset, due):
        command = Command(reschedule=Reschedule(stream=stream, group=group, offset=int(offset)))
        if due.startswith("@"):
            command.reschedule.due_at_ms = self.wall_ms(due)
        else:
            command.reschedule.delay_ms = parse_duration_ms(due)
        return self.change(command)

    def seek(self, stream, group, start):
        start = Start(position=self.position(start))
        return self.change(Command(seek=Seek(stream=stream, group=group, start=start)))

    def change(self, command):
        return "yes" if self.driver.run(command).changed.changed else "no"

    def find(self, stream, group, record_id):
        found = self.shard.find(stream, group, record_id)
        return f"{found.offset}:{self.show_location(found)}"

    def peek(self, stream, group, state, key=None):
        page = self.shard.peek(stream, group, State.Value(state.upper()), key, None)
        return ", ".join(
            f"{show(*next(records(chunk)))} {self.show_location(at)}" for chunk, at in page.records
        )

    def crash(self, offset, consumer, reason, traceback):
        lease = self.jobs[consumer, int(offset)].lease
        settle = Settle(
            lease=lease,
            verb=Verb.RETRY,
            ranges=[int(offset), 1],
            reason=reason,
            traceback=traceback,
        )
        self.driver.run(Command(settle=settle))

    def traceback(self, stream, group, offset):
        return self.shard.locate(stream, group, int(offset)).traceback

    def reasons(self, stream, group):
        counts = self.shard.count_dead(stream, group, None).counts
        return " ".join(f"{each.reason}={each.letters}" for each in counts)

    def search(self, stream, group, **wanted):
        letters = self.shard.dead_letters(stream, group, None, **wanted).letters
        return " ".join(str(letter.offset) for letter in letters)

    def finish(self, *offsets, consumer, result=None, size=0, **hand_ons):
        """Complete jobs. Each keeps the result, and hands on a record to each stream named."""
        offsets = list(map(int, offsets))
        command = Complete(lease=self.jobs[consumer, offsets[0]].lease, offsets=offsets)
        for offset in offsets if result is not None else ():
            command.results.add(offset=offset, value=result.encode())
        for name, text in hand_ons.items():
            items = self.items(*(f"{text}{offset}" for offset in offsets), size=size)
            command.hand_ons.add(
                target=self.target(name), batch=batches.encode(items), offsets=offsets
            )
        return self.show_lost(self.driver.run(Command(complete=command)).settled.lost)

    def result(self, stream, group, offset):
        found = self.shard.result(stream, group, int(offset))
        value = repr(found.result.decode()) if found.HasField("result") else ""
        return " ".join(
            filter(None, [ResultResponse.Status.Name(found.status), value, found.reason])
        )

    def outbox(self):
        rows = self.shard.outbox.rows(TargetKey.of(FAR), 0)
        payloads = (batches.payloads(Batch.FromString(row.batch)) for row in rows)
        waiting = " ".join(each.decode().rstrip(".") for row in payloads for each in row)
        return waiting or f"empty, {self.shard.outbox.dropped} dropped"

    def relayed(self, rows, dropped=""):
        row = list(self.shard.outbox.rows(TargetKey.of(FAR), 0))[int(rows) - 1]
        relayed = Relayed(target=FAR, sequence=row.sequence, dropped=bool(dropped))
        self.driver.apply(Operation(relayed=relayed))

    def receive(self, stream, *sequences, source=1, sent="@0s", **options):
        """Take rows from another shard. Each is one record, named after its number."""
        rows = [
            OutboxRow(
                sequence=int(each),
                batch=batches.encode(self.items(f"r{each}", **options)),
                wall_ms=self.wall_ms(sent),
            )
            for each in sequences
        ]
        receive = Receive(source=int(source), target=self.target(stream), rows=rows)
        [received] = self.driver.apply(Operation(receive=receive)).results
        waits = Refusal.Reason.Name(received.refused.reason) if received.refused.reason else ""
        return " ".join(
            filter(None, [f"up to {received.sequence}", "dropped" * received.dropped, waits])
        )

    def schedule(self, stream, payload, first, every="1m", size=0):
        info = ScheduleInfo(id=500, target=self.target(stream), first_ms=self.wall_ms(first))
        info.batch, info.timing.every_ms = (
            batches.encode(self.items(payload, size=size)),
            parse_duration_ms(every),
        )
        self.driver.configure(Configure(schedule=info))

    def unschedule(self):
        self.driver.configure(Configure(delete_schedule_id=500))

    def fire(self, slot, then):
        fire = Fire(
            schedule_id=500, slot_ms=self.wall_ms(slot), slot=slot, next_ms=self.wall_ms(then)
        )
        [has_fired] = self.driver.apply(Operation(fire=fire)).results
        return "yes" if has_fired else "no"

    def next_fire(self):
        due_ms = self.shard.schedules.due_ms
        return due_ms and f"@{format_duration(due_ms - self.driver.epoch_ms, as_option=True)}"

    def slots(self, stream):
        items = (item for _, item in self.driver.replay(stream))
        return " ".join(
            f"{show(0, item)[2:]}{item.headers['tenure-scheduled-for']}" for item in items
        )
