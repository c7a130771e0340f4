"""Two gateways and three nodes under load, while leaders and gateways are killed."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import httpx
import pytest

import tenure
from tenure_cluster.local import LocalCluster
from tests.waiting import PATIENCE, until
from tests.web.api.calls import ok, problem, settlement
from tests.web.gateways import gateway_to

GROUP = "workers"
STEP = 60
"""How many jobs are settled before and after each fault."""


@dataclass
class History:
    """What the callers were told, by the jobs' ids."""

    confirmed: set = field(default_factory=set)
    refused: set = field(default_factory=set)
    """Answered as certainly not stored, and never sent again."""
    runs: list = field(default_factory=list)
    """An id and an attempt for each delivery."""
    settled: list = field(default_factory=list)
    """The same for each completion that was confirmed."""

    def violations(self, stored):
        last_run = dict(sorted(self.runs))
        found = {
            "lost": self.confirmed - set(stored),
            "never ran": self.confirmed - set(last_run),
            "stored twice": len(stored) - len(set(stored)),
            "stored though refused": self.refused & set(stored),
            "ran after it was settled": [job for job, run in self.settled if run < last_run[job]],
            "leased twice at once": len(self.runs) - len(set(self.runs)),
        }
        return {name: jobs for name, jobs in found.items() if jobs}


class HttpLoad:
    def __init__(self, stream, gateways):
        self.history = History()
        self.urls = [gateway.url for gateway in gateways]
        self._stream = stream
        self._ids = map(str, itertools.count())
        self._publishing, self._polling = True, True
        self._http = httpx.Client(timeout=PATIENCE, trust_env=False)

    @contextlib.contextmanager
    def running(self):
        with self._http, ThreadPoolExecutor(8) as threads:
            self._publishers = [threads.submit(self._publish, side) for side in (0, 1, 0, 1)]
            self._pollers = [threads.submit(self._work, side) for side in (0, 1, 0, 1)]
            try:
                yield self
            finally:
                self._publishing = self._polling = False
            for poller in self._pollers:
                poller.result()

    def advance(self):
        """Wait until more jobs have been published and settled."""
        history = self.history
        confirmed, settled = len(history.confirmed) + STEP, len(history.settled) + STEP
        until(lambda: len(history.confirmed) > confirmed and len(history.settled) > settled)

    def stop_publishing(self):
        self._publishing = False
        for publisher in self._publishers:
            publisher.result()

    def _post(self, side, path, content):
        """Return the status and the body. A broken connection counts as 504: nobody knows."""
        try:
            reply = self._http.post(self.urls[side % 2] + path, json=content)
        except httpx.TransportError:
            return 504, None
        assert reply.status_code in (200, 503, 504), reply.text
        return reply.status_code, reply.json()

    def _publish(self, side):
        path = f"/v1/streams/{self._stream}/records"
        while self._publishing:
            job = next(self._ids)
            content = {"records": [{"text": job, "id": job}]}
            status, _ = self._post(side, path, content)
            if status == 503:
                self.history.refused.add(job)
            elif status == 200 or self._post(side + 1, path, content)[0] == 200:
                self.history.confirmed.add(job)

    def _work(self, side):
        path = f"/v1/streams/{self._stream}/groups/{GROUP}/poll"
        while self._polling:
            status, body = self._post(side, path, {"limit": 4, "wait": 0.2, "lease": 1})
            if status != 200:
                side += 1
            elif messages := body["messages"]:
                self._settle(side + 1, messages)

    def _settle(self, side, messages):
        runs = [(each["text"], each["attempts"]) for each in messages]
        self.history.runs += runs
        settlements = [{"token": each["token"], "verb": "complete"} for each in messages]
        for attempt in range(2):
            status, body = self._post(
                side + attempt, "/v1/settlements", {"settlements": settlements}
            )
            if status == 200:
                results = zip(runs, body["results"], strict=True)
                self.history.settled += [
                    run for run, each in results if each["status"] == "settled"
                ]
                return


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("nodes")) as nodes:
        yield nodes


@pytest.fixture(scope="module")
def client(nodes):
    with tenure.Client(nodes.address) as client:
        yield client


def leader_of(client, stream):
    shard_id = client.declare_stream(stream).shard_ids[0]
    return until(lambda: next(s.leader for s in client.status().shards if s.id == shard_id))


def restart(nodes, *names):
    for name in names:
        nodes.start(name)
    nodes.wait_until_ready()


def stored_in(client, stream):
    return [record.payload.decode() for record in client.replay(stream)]


def test_nothing_is_lost_or_repeated_through_faults(nodes, client, stream):
    client.declare_stream(stream, max_age=3600, dedupe_window=3600)
    client.declare_group(stream, GROUP, max_attempts=1000)

    def is_drained():
        ledger = client.ledger(stream, GROUP)
        return ledger.completed == ledger.published

    with (
        gateway_to(nodes.address, "--timeout=0.5") as doomed,
        gateway_to(nodes.address, "--timeout=0.5") as survivor,
        HttpLoad(stream, [doomed, survivor]).running() as load,
    ):
        load.advance()
        nodes.kill(leader := leader_of(client, stream))
        load.advance()

        # With a second node gone, some publishes are refused and others left in doubt.
        nodes.kill(second := leader_of(client, stream))
        until(lambda: load.history.refused)
        restart(nodes, leader, second)
        load.advance()

        doomed.process.kill()
        load.advance()
        load.stop_publishing()
        until(is_drained)
    assert load.history.violations(stored_in(client, stream)) == {}


def test_without_a_majority_it_tells_the_unsent_from_the_unknown(nodes, client, stream):
    def publish(text):
        reply = http.post(f"/v1/streams/{stream}/records", json={"records": [{"text": text}]})
        return reply.status_code, reply.json().get("reason")

    with gateway_to(nodes.address, "--timeout=0.3") as gateway:
        http = gateway.http
        until(lambda: publish("before")[0] == 200)
        # Paused, they break no connection. So the gateway sends, and cannot know.
        for name in nodes.names:
            nodes.pause(name)
        assert publish("sent") == (504, "OUTCOME_UNKNOWN")
        for name in nodes.names:
            nodes.resume(name)
        until(lambda: publish("between")[0] == 200)

        lost = [leader := leader_of(client, stream), min(set(nodes.names) - {leader})]
        for name in lost:
            nodes.kill(name)
        until(lambda: publish("while it finds out")[0] == 503)
        assert publish("never sent") == (503, "NO_LEADER")
        restart(nodes, *lost)
        until(lambda: publish("after")[0] == 200)
    assert "never sent" not in stored_in(client, stream)


def test_a_timeout_says_of_each_item_whether_it_was_sent(nodes, client, stream):
    def post(path, timeout=PATIENCE, **body):
        return gateway.http.post(path, json=body, params={"timeout": timeout})

    def reasons(reply):
        results = problem(reply, 504, "OUTCOME_UNKNOWN")["results"]
        return [each["problem"]["reason"] for each in results]

    with gateway_to(nodes.address) as gateway:
        records = f"/v1/streams/{stream}/records"
        ok(post(records, records=[{"text": ""}]))
        [message] = ok(post(f"/v1/streams/{stream}/groups/{GROUP}/poll"))["messages"]
        # The second of one token's settlements is sent only after the first is answered.
        settlements = [settlement(message, "extend", duration=600), settlement(message)]
        for name in nodes.names:
            nodes.pause(name)
        try:
            published = post(records, 0.1, records=[{"text": ""}] * 2)
            settled = post("/v1/settlements", 0.1, settlements=settlements)
        finally:
            for name in nodes.names:
                nodes.resume(name)

    assert reasons(published) == ["OUTCOME_UNKNOWN"] * 2
    assert reasons(settled) == ["OUTCOME_UNKNOWN", "NO_LEADER"]
    assert client.ledger(stream, GROUP).completed == 0


@pytest.mark.parametrize(
    ("history", "stored", "violation"),
    [
        (History(confirmed={"1"}, runs=[("1", 1)]), [], "lost"),
        (History(confirmed={"1"}), ["1"], "never ran"),
        (History(), ["1", "1"], "stored twice"),
        (History(refused={"1"}), ["1"], "stored though refused"),
        (History(runs=[("1", 2), ("1", 1)], settled=[("1", 1)]), [], "ran after it was settled"),
        (History(runs=[("1", 1), ("1", 1)]), [], "leased twice at once"),
    ],
)
def test_each_check_can_fail(history, stored, violation):
    assert list(history.violations(stored)) == [violation]
