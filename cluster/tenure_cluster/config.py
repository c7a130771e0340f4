"""Reading TOML files as people save them."""

import difflib
import tomllib
from collections.abc import Collection
from pathlib import Path

from tenure_cluster.identity import StartError

_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def read(path: Path, known: Collection[str]) -> dict[str, str]:
    """Return the file's settings as they would be typed, by option name without the dashes."""
    settings: dict[str, str] = {}
    for key, value in load(path).items():
        name = key.strip().lower().replace("_", "-")
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            if isinstance(value, dict):
                hint = "; settings go at the top of the file, under no [table]"
            raise StartError(f"{path}: unknown setting {key!r}{hint}")
        if name in settings:
            raise StartError(f"{path}: {name!r} is set twice")
        settings[name] = _as_typed(value)
    return settings


def load(path: Path) -> dict[str, object]:
    try:
        data = path.expanduser().read_bytes()
        return tomllib.loads(data.decode("utf-16" if data[:2] in _UTF16_MARKS else "utf-8-sig"))
    except OSError as error:
        raise StartError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise StartError(f"{path} is not UTF-8 text") from None
    except tomllib.TOMLDecodeError as error:
        raise StartError(f"{path} is not valid TOML: {error}{_line_of(error, data)}") from None


def _line_of(error: tomllib.TOMLDecodeError, data: bytes) -> str:
    """The usual mistake is text without quotes, such as `group-lease = 30s`."""
    _, found, rest = str(error).partition("at line ")
    lines = data.decode(errors="replace").splitlines()
    line = lines[int(rest.partition(",")[0]) - 1] if found else lines[-1]
    key, equals, _ = line.partition("=")
    return f"; check {key.strip()!r}, and put text in double quotes" if equals else ""


def _as_typed(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}={address}" for name, address in value.items())
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value)
