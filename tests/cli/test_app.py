"""What all commands have in common: errors, exit statuses, credentials and completion."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tenure_cluster.local import LocalCluster, free_ports
from tests.client.core.net.test_versions import proxy  # noqa: F401
from tests.commands import tenure, tenure_server
from tests.waiting import PATIENCE, until


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("stauts", "status"),
        ("group show jobs", "GROUP"),
        ("status --adress x", "--address"),
        ("status --address http://x", "'http://x', which is not HOST:PORT"),
        ("status --timeout soon", "'soon' is not a duration"),
        ("stream declare jobs --max-bytes 3parsecs", "--max-bytes"),
        ("stream declare jobs --max-age -1d", "'-1d' is not a duration"),
        ("stream declare jobs --shards 0", "'0' is not a whole number above 0"),
        ("stream declare a/b", "stream name 'a/b'"),
        ("group declare jobs workers --lease 13h", "lease is 13 h"),
        ("group declare jobs workers --start 17", "'17' is not new, beginning"),
        ("dead list jobs workers --since 01/02/2025", "'01/02/2025' is not a time"),
        ("locate jobs workers first", "'first' is not SHARD:OFFSET"),
        ("publish jobs", "either a payload or --file"),
        ("publish jobs --file - --id one", "--id cannot go with --file"),
        ("publish jobs --file - --encoding klingon", "'klingon' is not a text encoding"),
        ("publish jobs x --header colour", "'colour' is not NAME=VALUE"),
        ("tail jobs --json --raw", "not both"),
        ("top --interval 0", "at least 100ms"),
        ("status --timeout 0", "--timeout must be above 0"),
        ("publish jobs two words", "too many arguments: 'words'"),
        ("", "give one of these commands"),
        ("dead", "give one of these commands"),
        ("--address x:1 status", "put --address after the command"),
        ("stream update jobs", "give --max-age"),
        ("group update jobs workers", "give --lease"),
        ("dead discard jobs workers --yes --reason=", "--reason is empty"),
        ("dead discard jobs workers --yes --key=", "--key is empty"),
        ("pause jobs workers", "give the whole command: tenure group pause\n"),
        ("publish jobs x --priority 101", "--priority: '101' is not a whole number from -100"),
        ("publish jobs --file - --priority high", "--priority: 'high' is not"),
        ("publish jobs x --delay tomorrow", "--delay: 'tomorrow' is not a duration"),
        ("publish jobs x --expires 0", "'0' leaves the job no time"),
        ("publish jobs x --expires -5m", "'-5m' leaves the job no time"),
        ("publish jobs x --unique", "--unique needs --id"),
        ("group declare jobs w --rate 20", "rate is '20'; it must be like '20/s'"),
        ("group update jobs w --rate -1/s", "rate is '-1/s'"),
        ("group update jobs w --rate=", "rate is ''"),
        ("group update jobs w --max-inflight -1", "--max-inflight: '-1' is not"),
        ("group update jobs w --burst 9999999999", "burst is 9,999,999,999"),
        ("group peek jobs w --state dead", "`tenure dead list` shows"),
        ("group seek jobs w yesterday", "'yesterday' is not new, beginning"),
        ("job show jobs w", "either the job's place"),
        ("job cancel jobs w 0:1 --id one", "either the job's place"),
        ("job cancel jobs w --id=", "id is empty"),
        ("job show jobs w 0:1 --key k", "--key goes only with --id"),
        ("job show jobs w welcome-7", "an id goes after --id"),
        ("job reschedule jobs w 0:1", "--delay"),
        ("job result jobs w 0:1 --raw --json", "not both"),
        ("schedule declare nightly jobs", "give either --cron"),
        ("schedule declare nightly jobs --cron @daily --every 1d", "give either --cron"),
        ("schedule declare nightly jobs --every 1d --tz UTC", "--tz goes only with --cron"),
        ("schedule declare nightly jobs --cron @daily --tz=", "--tz is empty"),
        ("schedule declare nightly jobs --every 1d --priority -101", "'-101' is not"),
        ("schedule show a/b", "schedule name 'a/b'"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(arguments, cause, monkeypatch):
    monkeypatch.setenv("TENURE_ADDRESS", f"127.0.0.1:{free_ports(1)[0]}")
    assert cause in tenure(*arguments.split()).complaint(2)


@pytest.mark.parametrize("arguments", ["--help", "dead -h", "dead list --help", "--version"])
def test_help_and_the_version_are_not_mistakes(arguments):
    assert tenure(*arguments.split()).out


def test_a_tilde_before_no_user_is_part_of_the_name():
    assert "~$jobs.txt: No such file" in tenure("status", "--token-file", "~$jobs.txt").complaint()


def test_with_no_node_the_status_is_3_and_the_address_is_named():
    address = f"127.0.0.1:{free_ports(1)[0]}"
    assert address in tenure("status", "--address", address, "--timeout", "200ms").complaint(3)


def test_what_the_cluster_does_not_support_is_a_refusal(proxy):  # noqa: F811
    old = proxy(DeclareStream=None)
    ran = tenure("stream", "declare", "jobs", "--address", old.address)
    assert f"{old.address} has no DeclareStream" in ran.complaint(1)


def test_the_script_is_installed_and_importing_the_client_does_not_load_it():
    script = Path(sys.executable).with_name("tenure")
    assert b"publish" in subprocess.run([script, "--help"], capture_output=True, check=True).stdout
    loaded = "import sys, tenure; print({'tenure._cli', 'cyclopts', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", loaded]) == b"set()\n"


def test_bash_completes_commands_and_options():
    script = tenure("completion", "bash").out
    ask = "COMP_WORDS=(tenure dead {}); COMP_CWORD={}; _tenure; echo ${{COMPREPLY[@]}}\n"
    script += ask.format("red", 2) + ask.format("redrive --dry", 3)
    assert subprocess.check_output(["bash"], input=script, text=True) == "redrive\n--dry-run\n"


def test_bash_completes_the_states_of_peek():
    script = tenure("completion", "bash").out
    script += "COMP_WORDS=(tenure group peek --state d); COMP_CWORD=4; _tenure; echo $COMPREPLY\n"
    assert subprocess.check_output(["bash"], input=script, text=True) == "delayed\n"


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_are_told_of_commands_and_options(shell):
    script = tenure("completion", shell).out
    assert "redrive" in script and "dry-run" in script


def test_worker_runs_handlers_from_the_current_directory(client, spawn, tmp_path):
    source = "import tenure\napp = tenure.Worker()\napp.handler('jobs', group='w')(lambda m: 0)\n"
    (tmp_path / "shop.py").write_text(source)
    client.declare_group("jobs", "w")
    client.publish("jobs", "one")
    worker = spawn("worker", "shop:app", cwd=tmp_path)
    until(lambda: client.ledger("jobs", "w").completed)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(PATIENCE) == 0


def test_a_secured_node_takes_a_token_from_a_file_and_backup_needs_admin(tmp_path):
    files, token = tmp_path / "security", tmp_path / "token.txt"
    assert tenure_server("init-security", files, "--nodes", "a").status == 0

    def issue(name, right):
        return tenure_server(
            "add-token", name, "--tokens", files / "common/tokens.toml", right, "*"
        ).out

    producer, operator = issue("producer", "--publish"), issue("operator", "--admin")
    with LocalCluster(tmp_path, nodes=1, security=files) as nodes:
        reach = ["--address", nodes.address, "--tls-ca", files / "common/ca.pem"]
        assert "token" in tenure("status", *reach).complaint()
        reach += ["--token-file", token]
        assert "token.txt: No such file" in tenure("status", *reach).complaint()
        token.write_text(producer, encoding="utf-16", newline="\r\n")
        assert tenure("publish", "jobs", "one", *reach).status == 0
        assert "admin" in tenure("backup", tmp_path / "copy", *reach).complaint()
        token.write_text(operator)
        assert tenure("backup", tmp_path / "copy", "--json", *reach).json["shards"] == 3
