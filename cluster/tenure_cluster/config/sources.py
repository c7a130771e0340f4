"""Reading settings from environment variables and from a TOML file.

Both give each value as the text that would follow its option, so one parser checks all three.
"""

import difflib
import os
import re
import tomllib
from collections.abc import Collection
from pathlib import Path

from tenure_cluster.errors import StartError
from tenure_proto._options import expand_user
from tenure_proto._text import decode

_VARIABLE_PREFIX = "TENURE_"
_CLIENT_VARIABLES = ("TENURE_ADDRESS", "TENURE_TLS", "TENURE_TOKEN")
_MIN_SIMILARITY = 0.85
"""An unknown variable this similar to a setting is reported as a typo. Any other is ignored,
because Kubernetes sets variables such as TENURE_PORT for a service named tenure."""
HARMFUL_SETTINGS = ("insecure", "memory")
"""Never suggested for a typo: whoever wrote `secure` did not mean `insecure`."""
_SEE_HELP = "`run --help` lists them"


def variable_of(name: str) -> str:
    return _VARIABLE_PREFIX + name.upper().replace("-", "_")


def read_variables(known: Collection[str]) -> dict[str, str]:
    """Return the environment's settings, by option name without the dashes."""
    settings: dict[str, str] = {}
    for variable, value in os.environ.items():
        if not variable.startswith(_VARIABLE_PREFIX) or variable in _CLIENT_VARIABLES:
            continue
        value = value.strip()
        # An env file keeps the quotes that a shell would have removed.
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        name = _name_of(variable.removeprefix(_VARIABLE_PREFIX))
        close = difflib.get_close_matches(name, known, n=1, cutoff=_MIN_SIMILARITY)
        if value and close:
            if variable != (meant := variable_of(close[0])):
                hint = _SEE_HELP if close[0] in HARMFUL_SETTINGS else f"did you mean {meant}?"
                raise StartError(f"unknown variable {variable!r}; {hint}")
            settings[name] = value
    return settings


def read(path: Path, known: Collection[str], switches: Collection[str]) -> dict[str, str]:
    """Return the file's settings as text, by option name without the dashes."""
    settings: dict[str, str] = {}
    for key, value in load(path).items():
        name = _name_of(key)
        if name not in known:
            close = difflib.get_close_matches(name, set(known) - set(HARMFUL_SETTINGS), n=1)
            hint = f"did you mean {close[0]!r}?" if close else _SEE_HELP
            if isinstance(value, dict):
                hint = "settings go at the top of the file, under no [table]"
            raise StartError(f"{path}: unknown setting {key!r}; {hint}")
        if name in settings:
            raise StartError(f"{path}: {name!r} is set twice")
        if isinstance(value, list | dict) and name not in ("peers", "join"):
            raise StartError(f"{path}: {key!r} takes one value")
        if isinstance(value, bool) and name not in switches:
            raise StartError(f"{path}: {key!r} takes a value, not true or false")
        settings[name] = _as_option_value(value)
    return settings


def load(path: Path) -> dict[str, object]:
    """Parse a TOML file, or raise `StartError` with what is wrong."""
    try:
        text = decode(expand_user(path).read_bytes())
        return tomllib.loads(text)
    except OSError as error:
        raise StartError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise StartError(f"{path} is not UTF-8 text") from None
    except tomllib.TOMLDecodeError as error:
        raise StartError(f"{path} is not valid TOML: {error}{_advice(str(error), text)}") from None


def _name_of(key: str) -> str:
    return key.strip().lower().replace("_", "-")


def _advice(error: str, text: str) -> str:
    """Suggest a fix for a TOML error. The usual one is a missing quote: `group-lease = 30s`."""
    number = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1 if number else -1]
    key, equals, value = line.partition("=")
    if not equals:
        return ""
    if "overwrite" in error:
        return f"; {key.strip()!r} is set twice"
    if not line.isascii() and not value.lstrip(" \t").startswith(("'", '"')):
        return f"; check {key.strip()!r}, and type its spaces and quotes as plain ones"
    return f"; check {key.strip()!r}, and put text in double quotes"


def _as_option_value(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}={address}" for name, address in value.items())
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value)
