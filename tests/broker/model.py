"""One stream and its groups done naively, a record at a time, to compare the shard with."""

from collections import Counter
from dataclasses import dataclass

from tenure_proto import batches
from tenure_proto.v1.admin_pb2 import Ledger, Location
from tenure_proto.v1.commands_pb2 import COMPLETE, EXTEND, FAIL, RELEASE, RETRY
from tenure_proto.v1.records_pb2 import ACKED, DEAD, DELAYED, INFLIGHT, READY


@dataclass
class Job:
    offset: int
    key: str
    due_ms: int
    place: str = "waiting"
    has_turn: bool = False
    attempts: int = 0
    reason: str = ""
    expired: bool = False
    lease: str | None = None
    holder: str = ""
    alone: bool = False


class Group:
    def __init__(self, stream, settings):
        self.stream = stream
        self.settings = settings
        self.jobs = {}
        for offset in range(stream.first, len(stream.records)):
            self.add(offset)

    def add(self, offset):
        item, time_ms = self.stream.records[offset]
        key = item.key if self.settings.ordered else ""
        self.jobs[offset] = Job(offset, key, time_ms + item.delay_ms)

    def at(self, *places):
        return [job for job in self.jobs.values() if job.place in places]

    def state(self, job):
        if job.place == "waiting":
            return DELAYED if job.has_turn and job.due_ms > self.stream.time_ms else READY
        return {"inflight": INFLIGHT, "dead": DEAD}.get(job.place, ACKED)

    def catch_up(self):
        for job in self.at("inflight"):
            if job.due_ms <= self.stream.time_ms:
                job.expired, job.reason = True, "lease expired"
                self.end_attempt(job)
        unfinished = self.at("waiting", "inflight")
        taken = {job.key for job in unfinished if self.state(job) != READY}
        for job in unfinished:
            if self.state(job) == READY:
                job.has_turn = not job.key or job.key not in taken
                taken.add(job.key)

    def end_attempt(self, job):
        job.place = "dead" if job.attempts >= self.settings.max_attempts else "waiting"

    def grantable(self):
        return [job for job in self.at("waiting") if job.has_turn and self.state(job) == READY]

    def runs_alone(self, job):
        return job.expired and job.attempts + 1 >= self.settings.max_attempts

    def pick(self, consumer, limit):
        held = [job for job in self.at("inflight") if job.holder == consumer]
        if any(job.alone for job in held):
            return []
        picked = []
        for job in self.grantable()[:limit]:
            if self.runs_alone(job):
                return picked or ([] if held else [job])
            picked.append(job)
        return picked

    def grant(self, jobs, consumer, lease):
        for job in jobs:
            job.alone = self.runs_alone(job)
            job.place, job.holder, job.lease = "inflight", consumer, lease
            job.attempts += 1
            job.due_ms = self.stream.time_ms + self.settings.lease_ms

    def settle(self, offset, lease, verb, duration_ms, reason):
        """Return whether the lease had the right to."""
        job = self.jobs[offset]
        is_late = verb == COMPLETE and job.place == "waiting"
        if job.lease != lease or not (job.place == "inflight" or is_late):
            return False
        job.due_ms = self.stream.time_ms + (0 if verb == RETRY else duration_ms)
        if verb == COMPLETE:
            job.place = "completed"
        elif verb == FAIL:
            job.place, job.reason = "dead", reason
        elif verb == RELEASE:
            job.place, job.lease = "waiting", None
            job.attempts -= 1
        elif verb != EXTEND:
            job.lease, job.expired, job.reason = None, False, reason
            self.end_attempt(job)
        return True

    def redrive(self, job):
        self.jobs[job.offset] = Job(job.offset, job.key, 0)

    def ledger(self):
        states = Counter(map(self.state, self.jobs.values()))
        return Ledger(
            published=len(self.jobs),
            ready=states[READY],
            delayed=states[DELAYED],
            inflight=states[INFLIGHT],
            dead=states[DEAD],
            completed=len(self.at("completed")),
            discarded=len(self.at("discarded")),
        )

    def locate(self, job):
        state = self.state(job)
        if state == ACKED:
            return Location(state=state)
        return Location(
            state=state,
            attempts=job.attempts,
            holder=job.holder if state == INFLIGHT else "",
            deadline_ms=job.due_ms if state in (INFLIGHT, DELAYED) else None,
            reason=job.reason,
        )


class Stream:
    def __init__(self, settings):
        self.settings = settings
        self.time_ms = 0
        self.records = []
        self.batches = []
        """The end, time and size of each batch kept."""
        self.first = 0
        self.groups = {}

    def publish(self, items):
        """Return the first offset of each repeat by its place, or None if the stream is full."""
        seen = {
            item.id: offset
            for offset, (item, time_ms) in enumerate(self.records)
            if item.id and self.time_ms < time_ms + self.settings.dedupe_window_ms
        }
        new, repeats = [], {}
        for place, item in enumerate(items):
            if item.id in seen:
                repeats[place] = seen[item.id]
                continue
            if item.id:
                seen[item.id] = len(self.records) + len(new)
            new.append(item)
        if not new:
            return repeats
        size = len(batches.encode(new))
        held = sum(each for end, _, each in self.batches if end > self.lowest_unfinished())
        if held and 0 < self.settings.max_bytes < held + size:
            return None
        for item in new:
            self.records.append((item, self.time_ms))
            for group in self.groups.values():
                group.add(len(self.records) - 1)
        self.batches.append((len(self.records), self.time_ms, size))
        return repeats

    def offsets_at(self, *places):
        return {job.offset for group in self.groups.values() for job in group.at(*places)}

    def lowest_unfinished(self):
        offsets = self.offsets_at("waiting", "inflight")
        return min((each for each in offsets if each >= self.first), default=len(self.records))

    def catch_up(self):
        for group in self.groups.values():
            group.catch_up()
        while self.batches and self.batches[0][0] <= self.lowest_unfinished():
            too_old = self.batches[0][1] + self.settings.max_age_ms <= self.time_ms
            too_large = 0 < self.settings.max_bytes < sum(size for _, _, size in self.batches)
            if not (too_old or (too_large and len(self.batches) > 1)):
                break
            self.first = self.batches.pop(0)[0]

    def take_over(self, gap_ms):
        self.time_ms += gap_ms
        for group in self.groups.values():
            for job in group.at("inflight"):
                job.due_ms = max(job.due_ms + gap_ms, self.time_ms + 5000)
