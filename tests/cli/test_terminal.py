"""What the command does only on a terminal."""

import os
import pty
import select
import signal
import subprocess

import pytest

from tests.waiting import PATIENCE

ENTER_FULL_SCREEN, LEAVE_FULL_SCREEN = b"\x1b[?1049h", b"\x1b[?1049l"


class Terminal:
    def __init__(self):
        self.screen, self.device = pty.openpty()
        self._unseen = b""

    def shows(self, text):
        """Wait for the text, and return what came before it."""
        while text not in self._unseen:
            assert select.select([self.screen], [], [], PATIENCE)[0], self._unseen
            self._unseen += os.read(self.screen, 65536)
        before, _, self._unseen = self._unseen.partition(text)
        return before


@pytest.fixture
def terminal(monkeypatch):
    for name, value in {"TERM": "xterm", "COLUMNS": "100", "LINES": "24"}.items():
        monkeypatch.setenv(name, value)
    terminal = Terminal()
    yield terminal
    os.close(terminal.screen)
    os.close(terminal.device)


def test_top_outlasts_an_outage_and_gives_the_screen_back(server, client, spawn, terminal):
    client.declare_group("jobs", "packers")
    top = spawn("top", "--interval", "100ms", "--timeout", "1s", stdout=terminal.device)
    assert ENTER_FULL_SCREEN in terminal.shows(b"packers")
    server.__exit__()
    terminal.shows(b"Out of date")
    terminal.shows(b"packers")
    top.send_signal(signal.SIGTERM)
    terminal.shows(LEAVE_FULL_SCREEN)
    assert (top.wait(PATIENCE), top.stderr.read()) == (130, b"")


def test_progress_goes_to_the_terminal_and_not_into_the_result(server, spawn, terminal):
    command = ("publish", "jobs", "--file", "-", "--json")
    publish = spawn(*command, stdin=subprocess.PIPE, stderr=terminal.device)
    publish.stdin.write(b"a\nb\n")
    terminal.shows(b"Stored 2 lines")
    publish.stdin.close()
    assert (publish.stdout.read(), publish.wait(PATIENCE)) == (b'{"count": 2}\n', 0)


def test_a_letter_that_dies_while_the_question_is_open_is_spared(server, client, spawn, terminal):
    client.publish_many("jobs", ["agreed to", "not agreed to"])
    client.poll("jobs", "w")[0].fail("\x1b]0;a title\x07")
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.device)
    spawn("dead", "list", "jobs", "w", **streams)
    assert b"\x1b]" not in terminal.shows(rb"\x1b]0;a title\x07")

    discard = spawn("dead", "discard", "jobs", "w", **streams)
    assert b"discard 1 dead letter" in terminal.shows(b"[y/N]")
    server.advance(1)
    client.poll("jobs", "w")[0].fail()
    os.write(terminal.screen, b"y\n")
    terminal.shows(b"Discarded 1 dead letter.")
    assert discard.wait(PATIENCE) == 0
    assert [letter.offset for letter in client.dead_letters("jobs", "w")] == [1]


def test_a_peek_at_a_long_backlog_does_not_flood_the_terminal(server, client, spawn, terminal):
    client.declare_group("jobs", "w")
    client.publish_many("jobs", ["job"] * 51)
    peek = spawn("group", "peek", "jobs", "w", stdout=terminal.device, stderr=terminal.device)
    assert terminal.shows(b"There are more. --limit").count(b"job") == 50
    assert peek.wait(PATIENCE) == 0


def test_a_paused_group_fits_one_line_of_80_columns(server, client, spawn, terminal, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    client.declare_group("emails", "senders")
    client.pause("emails", "senders")
    spawn("top", "--limit", "1", stdout=terminal.device)
    shown = terminal.shows(b"yes")
    assert all(word in shown for word in (b"OLDEST", b"DONE/S", b"PAUSED", b"emails", b"senders"))


def test_a_very_narrow_terminal_keeps_the_names(server, client, spawn, terminal, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    client.declare_group("emails", "packer")
    spawn("top", "--limit", "1", stdout=terminal.device)
    assert b"READY" in terminal.shows(b"emails packer")
