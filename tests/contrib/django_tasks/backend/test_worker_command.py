"""`manage.py tenure_worker` as a process, beside the project's web server."""

import json
import signal
import socket

import httpx
import pytest

import tenure
from tenure_cluster.local import free_ports
from tenure_cluster.security import keyring, starter
from tests.waiting import PATIENCE, until

QUEUE = ("django.default.default", "workers")


@pytest.fixture
def client(server):
    with tenure.Client(server.address) as client:
        yield client


def get(url):
    """The response, once the server is listening."""

    def attempt():
        try:
            return httpx.get(url, timeout=PATIENCE, trust_env=False)
        except httpx.ConnectError:
            return None

    return until(attempt)


def result_of(project, result_id, expression):
    return project.shell(f"""
        from django.tasks import default_task_backend
        result = default_task_backend.get_result({result_id!r})
        print({expression})
    """)


def enqueue_hold(project):
    return project.shell("from shop.tasks import hold; print(hold.enqueue('gate').id)")


def test_views_enqueue_and_read_tasks_through_the_loss_of_a_leader(project, cluster):
    project.use(cluster.address)
    project.migrate()
    site, metrics = (f"127.0.0.1:{port}" for port in free_ports(2))
    project.start("manage.py", "runserver", "--noreload", site)

    def ask(path):
        return get(f"http://{site}/{path}").json()

    def finished(result_id):
        until(lambda: ask(f"task/{result_id}")["status"] not in ("READY", "RUNNING"))
        return ask(f"task/{result_id}")

    placed = ask("order?item=tea")
    assert ask(f"task/{placed['task']}") == {"status": "READY", "value": None, "attempts": 0}
    assert get(f"http://{site}/task/junk").status_code == 404
    project.start_worker("--concurrency", "2", "--metrics-listen", metrics)
    assert finished(placed["task"]) == {"status": "SUCCESSFUL", "value": 1, "attempts": 1}
    assert get(f"http://{metrics}/healthz").status_code == 200
    assert 'stream="django.default.mail"' in get(f"http://{metrics}/metrics").text

    held = enqueue_hold(project)
    project.await_notes(1)
    with tenure.Client(cluster.address) as client:
        cluster.kill(client.status().shards[int(held.split(":")[1])].leader)
    project.open("gate")
    assert finished(held) == {"status": "SUCCESSFUL", "value": 1, "attempts": 1}
    assert finished(ask(f"receipt/{placed['order']}")["task"])["value"] == "receipt for tea"
    assert project.notes() == ["began 1"]


def test_a_killed_workers_task_runs_again(project, client):
    project.configure('TASKS["default"]["OPTIONS"] = {"LEASE": 2}')
    held, first = enqueue_hold(project), project.start_worker()
    project.await_notes(1)
    first.kill()
    first.wait()
    project.open("gate")
    second = project.start_worker()
    until(lambda: client.ledger(*QUEUE).completed == 1)
    assert project.notes() == ["began 1", "began 2"]
    assert result_of(project, held, "result.return_value, *result.worker_ids") == (
        f"2 unknown {socket.gethostname()}:{second.pid}"
    )


@pytest.mark.parametrize("options", [[], ["--processes"]], ids=["threads", "processes"])
def test_a_stop_lets_the_running_task_finish_and_starts_no_other(project, client, options):
    project.shell("from shop.tasks import hold; hold.enqueue('gate'); hold.enqueue('gate')")
    worker = project.start_worker("--grace", "60", *options)
    project.await_notes(1)
    worker.send_signal(signal.SIGTERM)
    until(lambda: "stopping" in project.log())
    project.open("gate")
    assert worker.wait(PATIENCE) == 0
    ledger = client.ledger(*QUEUE)
    assert (ledger.completed, ledger.ready, project.notes()) == (1, 1, ["began 1"])


def test_a_task_that_outlasts_the_grace_is_ready_again(project):
    held, worker = enqueue_hold(project), project.start_worker("--grace", "0")
    project.await_notes(1)
    worker.send_signal(signal.SIGINT)
    assert worker.wait(PATIENCE) == 0
    assert result_of(project, held, "result.status, result.attempts") == "READY 1"


def test_a_child_is_killed_at_the_task_timeout(project, client):
    project.configure('TASKS["default"]["OPTIONS"] = {"TASK_TIMEOUT": 0.2, "MAX_ATTEMPTS": 1}')
    held = enqueue_hold(project)
    project.start_worker("--processes")
    until(lambda: client.ledger(*QUEUE).dead)
    assert result_of(project, held, "result.status, result.errors[0].traceback") == (
        "FAILED timed out after 0.2 s"
    )


def test_a_task_whose_result_the_old_rules_refuse_is_not_run_again(project, start_server):
    node = start_server(hold_rules=1)
    project.use(node.address)
    project.configure('TASKS["default"]["OPTIONS"] = {"RETRY_DELAYS": [0]}')
    held = enqueue_hold(project)
    project.open("gate")
    project.start_worker()
    with tenure.Client(node.address) as client:
        until(lambda: client.ledger(*QUEUE).dead)
    assert result_of(project, held, "result.status, result.errors[0].exception_class_path") == (
        "FAILED tenure.Unsupported"
    )
    assert project.notes() == ["began 1"]


def test_children_set_django_up_and_are_recycled(project, client):
    project.migrate()
    project.configure('TASKS["patient"]["OPTIONS"]["RETRY_ON"] = ["shop.models.OutOfStock"]')
    project.shell("""
        from shop.tasks import process_id, sell
        sell.using(backend="patient").enqueue("tea")
        for _ in range(2):
            process_id.using(backend="patient").enqueue()
    """)
    worker = project.start_worker("--backend", "patient", "--processes", "--max-jobs", "2")
    queue = ("django.patient.default", "workers")
    until(lambda: client.ledger(*queue).completed == 2)
    failed, *others = client.replay(queue[0])
    first, second = (json.loads(client.result(*queue, each))["return_value"] for each in others)
    assert len({first, second, worker.pid}) == 3
    with pytest.raises(tenure.NotFinished):
        client.result(*queue, failed)


@pytest.mark.parametrize(("max_age", "later"), [(0, "new"), (None, "reused")])
def test_connections_last_as_conn_max_age_says(project, max_age, later):
    project.configure(f'DATABASES["default"]["CONN_MAX_AGE"] = {max_age}')
    project.shell("""
        from shop.tasks import use_connection, use_connection_async
        for task in (use_connection, use_connection_async) * 2:
            task.enqueue()
    """)
    project.start_worker()
    assert project.await_notes(4) == ["new", later, later, later]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--backend", "typo"], "TASKS has no 'typo', only default, patient, immediate"),
        (["--backend", "immediate"], "is ImmediateBackend, not tenure.contrib.django.Backend"),
        (["--queue", "typo"], "'default' has no queue 'typo', only default, mail"),
        (["--concurrency", "0"], "concurrency"),
        (["--max-jobs", "5"], "processes"),
        (["--grace", "-1"], "grace"),
        (["--metrics-listen", "a:b:c"], "cannot serve the metrics"),
        (["--only", "mail"], "--only goes with --app"),
    ],
)
def test_a_wrong_option_gets_a_line_and_no_traceback(project, options, complaint):
    project.configure(
        'TASKS["immediate"] = {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"}'
    )
    [line] = project.complaint(*options).splitlines()
    assert complaint in line


def test_wrong_settings_stop_check_and_the_worker(project):
    project.configure('TASKS["default"]["OPTIONS"] = {"RETRY_ON": ["Typo"]}')
    assert "(tenure.E001) TASKS['default']: RETRY_ON" in project.run("manage.py", "check").stderr
    assert "tenure.E001" in project.complaint(status=1)
    assert "RETRY_ON has 'Typo'" in project.complaint("--skip-checks")


def test_changed_options_reach_the_group_and_its_deletion_stops_the_worker(project, client):
    client.declare_group(*QUEUE, max_attempts=2)
    project.configure('TASKS["default"]["OPTIONS"] = {"MAX_ATTEMPTS": 9}')
    worker = project.start_worker("--queue", "default")
    until(lambda: client.consumers(*QUEUE))
    assert client.groups(QUEUE[0])[0].max_attempts == 9
    client.delete_group(*QUEUE)
    assert worker.wait(PATIENCE) == 1
    assert "CommandError: " in project.log()
    assert "Traceback" not in project.log()


def test_on_a_secured_cluster_a_token_that_may_only_publish_can_enqueue(
    project, start_server, tmp_path
):
    files = tmp_path / "files"
    list(starter.create(files, ["local"], []))
    tokens = files / "common/tokens.toml"
    publisher, consumer = (
        keyring.add_token(tokens, right, {right: ["django.*"]}) for right in ("publish", "consume")
    )
    node = start_server(
        tls_cert=files / "local/node.pem", tls_key=files / "local/node.key", tokens=tokens
    )
    options = {"ADDRESS": node.address, "TLS_CA": str(files / "common/ca.pem"), "TOKEN": publisher}
    project.configure(f'TASKS["default"]["OPTIONS"] = {options}')
    held = enqueue_hold(project)
    assert "consume" in project.complaint(status=1)

    project.configure(f'TASKS["default"]["OPTIONS"]["TOKEN"] = {consumer!r}')
    assert result_of(project, held, "result.status") == "READY"
    project.start_worker()
    assert project.await_notes(1) == ["began 1"]
