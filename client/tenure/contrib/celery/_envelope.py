"""A message as a record's payload: a line of JSON with its version and metadata, then its body.

The body stays as Celery's serializer made it. Only Celery decodes it, and only if the program's
`accept_content` allows its type.
"""

from dataclasses import dataclass
from typing import Any, Self

from kombu.utils import json

_VERSION = 1
_AMQP_PROPERTIES = (
    *("app_id", "correlation_id", "delivery_mode", "expiration", "message_id", "priority"),
    *("reply_to", "timestamp", "type", "user_id"),
)
_FIELD_TYPES: dict[str, Any] = {
    "exchange": str,
    "routing_key": str,
    "content_type": str | None,
    "content_encoding": str | None,
    "headers": dict,
    "properties": dict,
}


@dataclass(slots=True)
class Envelope:
    body: bytes
    content_type: str | None
    content_encoding: str | None
    headers: dict[str, Any]
    properties: dict[str, Any]
    exchange: str = ""
    routing_key: str = ""

    @property
    def is_task(self) -> bool:
        return "task" in self.headers

    def encode(self) -> bytes:
        fields = {"version": _VERSION} | {name: getattr(self, name) for name in _FIELD_TYPES}
        try:
            line = json.dumps(fields)
        except TypeError:
            # Celery passes on each option that it does not know as a property, whatever its
            # value. A program that comes from RabbitMQ relies on those being dropped.
            kept = {k: v for k, v in self.properties.items() if k in _AMQP_PROPERTIES}
            line = json.dumps(fields | {"properties": kept})
        return b"%b\n%b" % (line.encode(), self.body)

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        """Raises `ValueError` if `encode` did not make the payload."""
        line, _, body = payload.partition(b"\n")
        try:
            fields = json.loads(line)
            version = fields["version"]
        except Exception:  # kombu's decoders of tagged values raise errors of many types.
            raise ValueError("it is not a Celery message") from None
        if version != _VERSION:
            raise ValueError(f"its format is version {version!r}; this Tenure reads {_VERSION}")
        for name, kind in _FIELD_TYPES.items():
            if not isinstance(fields.get(name), kind):
                raise ValueError(f"its {name} is missing or malformed")
        return cls(body, **{name: fields.get(name) for name in _FIELD_TYPES})
