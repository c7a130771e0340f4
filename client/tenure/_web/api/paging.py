"""Lists that come a page at a time. A page ends at its `limit`, or at about 4 MiB."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, TypeVar

from pydantic_core import to_json
from typing_extensions import TypedDict

from tenure._api.stateless import pages
from tenure._core.core import FeedPlan
from tenure._types.errors import InvalidArgument
from tenure._web.api.fields import MAX_PAGE_ITEMS, doc
from tenure._web.api.operations import Call
from tenure_proto.refusals import quoted

T = TypeVar("T")
Shown = TypeVar("Shown")

DEFAULT_LIMIT = 100
_SEARCH_S = 2.0
_PLACE = re.compile("([0-9]{1,9}):([0-9]{1,19})")

Limit = Annotated[int, doc("The most items on the page.", ge=1, le=MAX_PAGE_ITEMS)]
Cursor = Annotated[str, doc("The `next` of the page before.")]


class Page(TypedDict):
    next: Annotated[str | None, doc("The `cursor` for the next page. Null on the last.")]


def cut(items: Iterable[T], limit: int) -> list[T]:
    """As many of the first items as a page has room for."""
    page: list[T] = []
    size = 0
    for item in items:
        if len(page) == limit or size >= pages.PAGE_BYTES:
            break
        page.append(item)
        size += len(to_json(item))
    return page


def as_is(item: T) -> T:
    return item


def by_name(
    items: Iterable[T],
    name_of: Callable[[T], str],
    show: Callable[[T], Shown],
    cursor: str,
    limit: int,
) -> tuple[list[Shown], str | None]:
    """A page of a list that the client gives whole, and the next one's cursor."""
    left = sorted((item for item in items if name_of(item) >= cursor), key=name_of)
    page = cut(map(show, left), limit)
    return page, name_of(left[len(page)]) if len(page) < len(left) else None


async def by_place(
    call: Call, listing: FeedPlan[pages.T], cursor: str, limit: int
) -> tuple[list[pages.T], str | None]:
    """A page of a group's jobs or dead letters, and the next one's cursor."""
    if not (place := _PLACE.fullmatch(cursor or "0:0")):
        raise InvalidArgument(f"cursor {quoted(cursor)} is not the next of a page")
    page = await call.run(pages.read(listing, (int(place[1]), int(place[2])), limit, _SEARCH_S))
    return page.items, page.next and "{}:{}".format(*page.next)
