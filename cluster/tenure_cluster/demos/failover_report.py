"""What the failover demo prints, and the exit status that follows from it."""

from dataclasses import dataclass
from typing import TextIO

from rich.console import Console
from rich.text import Text


class DemoError(Exception):
    """The demo cannot go on, for a reason that one line explains."""


@dataclass(frozen=True)
class Check:
    claim: str
    holds: bool
    # What was seen, whether or not it bears the claim out.
    seen: str


class Report:
    def __init__(self, out: TextIO) -> None:
        self._console = Console(file=out, soft_wrap=True)
        self._acts = 0
        self._passed = 0
        self._failed = 0

    def title(self, text: str) -> None:
        self._console.print(Text(text, "bold"))

    def act(self, text: str) -> None:
        self._acts += 1
        self.title(f"\n{self._acts}. {text}")

    def say(self, text: str) -> None:
        self._console.print(Text(f"   {text}"))

    def aside(self, text: str) -> None:
        self._console.print(Text(f"     {text}", "dim"))

    def check(self, check: Check) -> None:
        self._passed += check.holds
        self._failed += not check.holds
        mark = ("   ok      ", "green") if check.holds else ("   FAILED  ", "bold red")
        self._console.print(Text.assemble(mark, check.claim, (f": {check.seen}", "dim")))

    def abandon(self, error: BaseException) -> None:
        self.check(Check("the demo runs to its end", holds=False, seen=str(error)))

    def conclude(self) -> int:
        if self._failed:
            total = self._failed + self._passed
            self._console.print(Text(f"\n{self._failed} of {total} checks failed.", "bold red"))
            return 1
        self._console.print(Text(f"\nAll {self._passed} checks passed.", "bold green"))
        return 0
