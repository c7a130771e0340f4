"""The tokens file: for each bearer token, its hash and its rights.

    format = 1

    [billing]
    sha256 = "9f86d0..."
    publish = ["invoices.*"]

A token is 256 random bits, which cannot be guessed, so it needs no slow password hash.
"""

import hashlib
import hmac
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

from tenure_cluster.config import sources
from tenure_cluster.errors import StartError
from tenure_cluster.security.access import Access, Right
from tenure_cluster.security.reloading import Reloading
from tenure_proto._text import encoding_of
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.refusal_pb2 import Refusal

FORMAT_VERSION = 1
MAX_TOKENS = 1000

_RIGHTS = {"publish": Right.PUBLISH, "consume": Right.CONSUME, "admin": Right.ADMIN}
_NAME = re.compile(r"(?!format$)[A-Za-z0-9_-]{1,63}")
_PATTERN = re.compile(r"[A-Za-z0-9._:*-]{1,200}")
_DIGEST = re.compile(r"[0-9a-fA-F]{64}")


class Keyring:
    def __init__(self, path: Path) -> None:
        self._tokens = Reloading([path], lambda: _load(path))

    def refresh(self) -> None:
        """Reload the file if it changed, and pass the changes on to the calls that are open."""
        before = self._tokens.value
        self._tokens.refresh()
        after = self._tokens.value
        if after is not before:
            for digest, access in before.items():
                patterns = after[digest].patterns if digest in after else None
                if patterns is not None:
                    # Running calls hold this object, and a later change must reach them.
                    access.name, after[digest] = after[digest].name, access
                if patterns != access.patterns:
                    access.change(patterns)

    def identify(self, authorization: str) -> Access:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise RefusedError(Refusal.UNAUTHENTICATED, "this cluster needs a bearer token")
        given = _digest(token.strip())
        # Compare with every hash in constant time, so that timing reveals nothing about them.
        matches = [
            access
            for digest, access in self._tokens.value.items()
            if hmac.compare_digest(digest, given)
        ]
        if not matches:
            raise RefusedError(Refusal.UNAUTHENTICATED, "this cluster does not know the token")
        return matches[0]


def add_token(path: Path, name: str, rights: Mapping[str, Sequence[str]]) -> str:
    """Append a new token's hash to a file, and return the token."""
    token = f"tenure_{secrets.token_hex(32)}"
    fields: dict[str, object] = {"sha256": _digest(token).hex()}
    fields |= {right: list(patterns) for right, patterns in rights.items() if patterns}
    _, access = _parse(path, name, fields)
    if not access.patterns:
        raise StartError("give the token a right: --publish, --consume or --admin")
    if not path.exists():
        path.write_text(f"format = {FORMAT_VERSION}\n")
    names = [each.name for each in _load(path).values()]
    if name in names:
        raise StartError(f"{path} has a token named {name!r} already")
    if len(names) == MAX_TOKENS:
        raise StartError(f"{path} has {MAX_TOKENS:,} tokens, which is the limit; delete one first")
    lines = [f"\n[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in fields.items())]
    with path.open("a", encoding=encoding_of(path.read_bytes())) as file:
        file.write("\n".join(lines) + "\n")
    return token


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _load(path: Path) -> dict[bytes, Access]:
    tables = sources.load(path)
    if str(tables.pop("format", None)) != str(FORMAT_VERSION):
        raise StartError(f"{path} must start with `format = {FORMAT_VERSION}`")
    if len(tables) > MAX_TOKENS:
        raise StartError(f"{path} has {len(tables):,} tokens; the limit is {MAX_TOKENS:,}")
    tokens: dict[bytes, Access] = {}
    for name, fields in tables.items():
        digest, access = _parse(path, name, fields)
        if digest in tokens:
            raise StartError(f"{path}: tokens {tokens[digest].name!r} and {name!r} have one hash")
        tokens[digest] = access
    return tokens


def _parse(path: Path, name: str, fields: object) -> tuple[bytes, Access]:
    """Parse one token's table. Errors quote no value, in case it is a token pasted by mistake."""
    where = f"{path}: token {name[:63]!r}"
    if not (_NAME.fullmatch(name) and isinstance(fields, dict)):
        raise StartError(f"{where} must be a [table] named with letters, digits, '_' or '-'")
    digest = fields.get("sha256")
    if not (isinstance(digest, str) and _DIGEST.fullmatch(digest)):
        raise StartError(f"{where} needs `sha256`, the token's hash in 64 hexadecimal digits")
    patterns = {}
    for key, value in fields.items():
        if key == "sha256":
            continue
        if key not in _RIGHTS:
            raise StartError(f"{where} has {key!r}; the rights are {', '.join(_RIGHTS)}")
        listed = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str) and _PATTERN.fullmatch(each) for each in listed):
            raise StartError(
                f"{where}: {key} must list stream names, in which * stands for anything"
            )
        patterns[_RIGHTS[key]] = tuple(listed)
    return bytes.fromhex(digest), Access(name, patterns)
