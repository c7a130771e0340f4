"""Records as JSON, in both directions."""

import binascii
from base64 import b64decode, b64encode
from datetime import datetime
from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from tenure._types import records
from tenure._types.errors import InvalidArgument
from tenure._web.api.fields import REPLY, STRICT, Offset, SecondsOrTime, Shard, doc
from tenure_proto import limits

FORMS = ("json", "text", "base64")


def one_of(*fields: str) -> ConfigDict:
    """Say in the description that an object has exactly one of these."""
    return ConfigDict(json_schema_extra={"oneOf": [{"required": [name]} for name in fields]})


class PayloadFields(TypedDict, total=False):
    json: Annotated[Any, doc("The payload as any JSON value, null too. It is stored compactly.")]
    text: Annotated[str, doc("The payload as text. It is stored as UTF-8.")]
    base64: Annotated[
        str, doc("The payload as base64.", json_schema_extra={"contentEncoding": "base64"})
    ]


class RecordFields(PayloadFields, total=False):
    """What a published record and a scheduled one have in common."""

    key: Annotated[str | None, doc("Picks the shard. An ordered group keeps each key's order.")]
    headers: Annotated[dict[str, str] | None, doc("Pairs of text that travel with the record.")]
    priority: Annotated[
        int, doc("A higher one is leased first.", ge=-limits.MAX_PRIORITY, le=limits.MAX_PRIORITY)
    ]


@with_config(STRICT | one_of(*FORMS))
class NewPayload(PayloadFields):
    """Exactly one of `json`, `text` and `base64`."""


@with_config(STRICT | one_of(*FORMS))
class NewRecord(RecordFields, total=False):
    """A record to publish, with exactly one of `json`, `text` and `base64`."""

    id: Annotated[str | None, doc("A repeat of it within the dedupe window is not stored again.")]
    delay: Annotated[SecondsOrTime | None, doc("Groups see it after these seconds, or this time.")]
    expires: Annotated[SecondsOrTime | None, doc("It is never leased after this.")]
    unique: Annotated[bool, doc("The `id` is also a repeat for as long as its job is unfinished.")]


@with_config(REPLY | one_of("text", "base64"))
class Payload(TypedDict):
    """Bytes: as `text` if they are valid UTF-8, and otherwise as `base64`."""

    text: NotRequired[Annotated[str, doc("The payload, if it is valid UTF-8.")]]
    base64: NotRequired[Annotated[str, doc("The payload, if it is not valid UTF-8.")]]


class Record(Payload):
    """A stored record, with exactly one of `text` and `base64`."""

    shard: Shard
    offset: Offset
    key: Annotated[str | None, doc("The key that it was published with.")]
    id: Annotated[str | None, doc("The id that it was published with.")]
    headers: Annotated[dict[str, str], doc("The headers that it was published with.")]
    priority: Annotated[int, doc("A higher one is leased first.")]
    published_at: Annotated[datetime, doc("When the shard's leader stored it.")]


def keywords(record: PayloadFields) -> dict[str, Any]:
    """The record as the keywords of `publish`."""
    given: dict[str, Any] = {"payload": None, **record}
    if ("json" in given) + ("text" in given) + ("base64" in given) != 1:
        raise InvalidArgument("give exactly one of json, text and base64")
    if "text" in given:
        given["payload"] = given.pop("text")
    elif "base64" in given:
        try:
            given["payload"] = b64decode(given.pop("base64").encode(), validate=True)
        except binascii.Error as error:
            raise InvalidArgument(f"base64 cannot be decoded: {error}") from None
    return given


def show_payload(payload: bytes) -> Payload:
    try:
        return {"text": payload.decode()}
    except UnicodeDecodeError:
        return {"base64": b64encode(payload).decode()}


def show_record(record: records.Record) -> Record:
    return {
        "shard": record.shard,
        "offset": record.offset,
        "key": record.key,
        "id": record.id,
        "headers": record.headers,
        "priority": record.priority,
        "published_at": record.published_at,
        **show_payload(record.payload),
    }
