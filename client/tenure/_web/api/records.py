"""Records as JSON, in both directions."""

import binascii
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any, NotRequired, TypeVar, cast

from pydantic import ConfigDict, with_config
from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict

from tenure._types import records
from tenure._types.errors import InvalidArgument
from tenure._types.outgoing import prepare
from tenure._types.results import moment
from tenure._web.api.fields import REPLY, STRICT, Offset, SecondsOrTime, Shard, doc
from tenure_proto import limits

Stored = TypeVar("Stored", bound=records.Record)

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
    published_at: Annotated[
        str, doc("When the shard's leader stored it.", json_schema_extra={"format": "date-time"})
    ]


def payload_of(record: PayloadFields) -> bytes:
    if ("json" in record) + ("text" in record) + ("base64" in record) != 1:
        raise InvalidArgument("give exactly one of json, text and base64")
    if "text" in record:
        return record["text"].encode()
    if "json" in record:
        return prepare(None, record["json"])[0].payload
    try:
        return binascii.a2b_base64(record["base64"].encode(), strict_mode=True)
    except binascii.Error as error:
        raise InvalidArgument(f"base64 cannot be decoded: {error}") from None


def keywords(record: PayloadFields) -> dict[str, Any]:
    """The record as the keywords of `publish`."""
    given: dict[str, Any] = {"payload": payload_of(record), **record}
    for form in FORMS:
        given.pop(form, None)
    return given


def show_payload(payload: bytes) -> Payload:
    try:
        return {"text": payload.decode()}
    except UnicodeDecodeError:
        return {"base64": binascii.b2a_base64(payload, newline=False).decode()}


def show_record(record: records.Record) -> Record:
    return cast(Record, {**_show_all_but_payload(record), **show_payload(record.payload)})


def runs(stored: Iterable[Stored]) -> Iterator[list[Stored]]:
    """Cut records into runs from one chunk, which share their shard, time and lease."""
    return (list(run) for _, run in groupby(stored, attrgetter("_origin")))


def show_run(run: Sequence[records.Record], **shared: object) -> list[Any]:
    """Each record after the `shared` fields. What the run has in common is worked out once."""
    common, origin = shared | _show_all_but_payload(run[0]), run[0]._origin
    shown = [{**common, "offset": each.offset, **show_payload(each.payload)} for each in run]
    columns = {
        "key": origin.keys,
        "id": origin.ids,
        "headers": origin.headers,
        "priority": origin.priorities,
    }
    for name, column in columns.items():
        if column:  # An empty column means that all have the default, as the first has.
            for fields, record in zip(shown, run, strict=True):
                fields[name] = getattr(record, name)
    return shown


def _show_all_but_payload(record: records.Record) -> dict[str, Any]:
    return {
        "shard": record.shard,
        "offset": record.offset,
        "key": record.key,
        "id": record.id,
        "headers": record.headers,
        "priority": record.priority,
        "published_at": _show_time(record._origin.published_at_ms),
    }


@lru_cache(maxsize=1)
def _show_time(wall_ms: int) -> Any:
    """Records come in runs with one time, and text is quicker to send than a datetime."""
    return to_jsonable_python(moment(wall_ms))
