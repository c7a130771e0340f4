"""Running the two commands in the test's own process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import pytest

from tenure._cli import app
from tenure_cluster import cli


@dataclass
class Ran:
    status: int
    data: bytes
    err: str

    @property
    def out(self):
        assert self.status == 0, self.err
        return self.data.decode()

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        """A table's lines, each with single spaces between its cells."""
        return [" ".join(line.split()) for line in self.out.splitlines()]

    def complaint(self, status=1):
        assert (self.status, self.err.count("\n")) == (status, 1), self.err
        return self.err


class _Terminal(io.StringIO):
    def isatty(self):
        return True


def tenure(*arguments, stdin=b"", typed=None):
    return _run(lambda: app.run(list(map(str, arguments))), stdin, typed)


def tenure_server(*arguments, typed=None):
    def main():
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr("sys.argv", ["tenure-server", *map(str, arguments)])
            cli.main()
        return ended.value.code

    return _run(main, b"", typed)


def _run(main, stdin, typed):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    piped = io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin)))
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr("sys.stdin", piped if typed is None else _Terminal(typed))
        status = main()
    return Ran(status, out.buffer.getvalue(), err.getvalue())
