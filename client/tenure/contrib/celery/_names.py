"""The streams behind a virtual host's queues and exchanges. These names are a stored format."""

import hashlib
import re
from dataclasses import dataclass
from functools import lru_cache

GROUP = "workers"

_REFUSED = re.compile(r"[^A-Za-z0-9._:-]")
_MAX_NAME_LENGTH = 200
_DIGEST_LENGTH = 12
_REPLY_STREAMS = 16
"""A process reads all the replies in its stream, so with more streams it skips fewer."""


@dataclass(frozen=True)
class StreamNames:
    namespace: str

    @property
    def bindings(self) -> str:
        return f"{self.namespace}.bindings"

    def queue(self, queue: str) -> str:
        return _allowed(f"{self.namespace}.queue.{queue}")

    def exchange(self, exchange: str) -> str:
        return _allowed(f"{self.namespace}.exchange.{exchange}")

    def replies(self, queue: str) -> str:
        return f"{self.namespace}.replies.{int(_digest(queue), 16) % _REPLY_STREAMS}"


@lru_cache(maxsize=4096)
def _allowed(name: str) -> str:
    """Change a name that Tenure would refuse. The digest keeps different names apart."""
    if len(name) <= _MAX_NAME_LENGTH and not _REFUSED.search(name):
        return name
    readable = _REFUSED.sub("_", name)[: _MAX_NAME_LENGTH - _DIGEST_LENGTH - 1]
    return f"{readable}:{_digest(name)}"


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:_DIGEST_LENGTH]
