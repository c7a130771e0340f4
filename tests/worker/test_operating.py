"""`--only`, `--metrics-listen` and `Worker.run`."""

import signal
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.docs.test_links import ROOT
from tests.waiting import PATIENCE, until

JOBS = """
    import prometheus_client

    app = tenure.Worker()
    sent = prometheus_client.Counter("shop_sent", "The program's own.")

    @app.on_startup
    def start():
        wait_for("may-start")

    @app.task(timeout=2, concurrency=2, backoff=60)
    def send(gate: str) -> None:
        sent.inc()
        wait_for({"ok": ".", "hang": "never"}[gate])

    @app.handler("rows", "g", batch=10)
    def load(messages):
        wait_for("may-load")

    @app.cron("@daily")
    def report() -> None: ...

    @app.background(interval=3600)
    def relay():
        note("relay")
        raise ConnectionError

    if __name__ == "__main__":
        app.run(only=["send"])
"""


@pytest.fixture(autouse=True)
def jobs(project):
    project.write(JOBS)


def groups(client):
    return {"/".join(names) for names in client.ledgers()}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["send"], {"jobs.send/workers"}),
        (["jobs.report", "rows/g"], {"jobs.report/workers", "rows/g"}),
    ],
)
def test_only_runs_what_it_names(names, expected, project, server, client):
    project.open("may-start")
    worker = project.start(server.address, "jobs:app", *(f"--only={name}" for name in names))
    project.await_log("at a time", len(names))
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(PATIENCE) == 0
    assert groups(client) == expected
    assert len(client.schedules()) == ("jobs.report" in names)
    assert project.notes() == []


def test_run_serves_until_a_signal(project, server, client):
    project.open("may-start")
    client.publish("jobs.send", json={"gate": "ok"})
    program = project.run_script(server.address)
    until(lambda: any(each.completed for each in client.ledgers().values()))
    program.send_signal(signal.SIGINT)
    assert program.wait(PATIENCE) == 0
    assert groups(client) == {"jobs.send/workers"}


@pytest.mark.parametrize(
    ("option", "status", "text"),
    [
        ("--only=sned", 2, "nothing named 'sned'; it has load, relay, report, send"),
        ("--metrics-listen=soon", 2, "'soon' is not HOST:PORT"),
        ("--metrics-listen=127.0.0.1:{taken}", 1, "Address already in use"),
    ],
)
def test_a_bad_option_is_one_line(option, status, text, project, server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        option = option.format(taken=taken.getsockname()[1])
        assert project.start(server.address, "jobs:app", option).wait(PATIENCE) == status
    [line] = project.log().splitlines()
    assert line.endswith(text)


def test_health_and_metrics_follow_the_jobs(project, server, client):
    worker = project.start(server.address, "jobs:app", "--metrics-listen=127.0.0.1:0")
    project.await_log("/metrics")
    url = project.log().partition("on ")[2].split()[0]

    def health():
        assert httpx.get(f"{url}/healthz", trust_env=False).status_code == 200
        answer = httpx.get(f"{url}/readyz", trust_env=False)
        return answer.status_code, answer.text.strip()

    def scrape():
        return list(
            text_string_to_metric_families(httpx.get(f"{url}/metrics", trust_env=False).text)
        )

    def value(name, **labels):
        samples = [each for family in scrape() for each in family.samples if each.name == name]
        return sum(each.value for each in samples if labels.items() <= each.labels.items())

    assert health() == (503, "it is starting")
    project.open("may-start")
    until(lambda: health() == (200, "ok"))
    client.publish_many("jobs.send", [f'{{"gate":"{gate}"}}' for gate in ["ok", "ok", "?", "hang"]])
    client.publish_many("rows", ["x"] * 3)
    until(lambda: value("tenure_worker_stuck_jobs", handler="send") == 1)
    until(lambda: value("tenure_worker_running_jobs", stream="rows", group="g") == 1)
    outcomes = {"succeeded": 2, "failed": 1, "timed_out": 1}
    assert {each: value("tenure_worker_jobs_total", outcome=each) for each in outcomes} == outcomes
    assert value("tenure_worker_job_duration_seconds_count", handler="send") == 4
    assert value("tenure_worker_job_duration_seconds_sum", handler="send") >= 2
    assert value("tenure_worker_background_failures_total") >= 1
    assert value("shop_sent_total") == 4
    page = (ROOT / "docs/reference/worker.md").read_text()
    ours = [each.name for each in scrape() if each.name.startswith("tenure_")]
    assert [name for name in ours if name.removesuffix("_created") not in page] == []

    worker.send_signal(signal.SIGTERM)
    until(lambda: health() == (503, "it is stopping"))
    project.open("may-load")
    assert worker.wait(PATIENCE) == 0
