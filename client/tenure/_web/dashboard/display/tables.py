"""Searching, sorting and paging a table, as its URL asks."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")

_ROWS_PER_PAGE = 50
_MAX_SEARCH_WORDS = 8


@dataclass(frozen=True)
class Table(Generic[T]):
    rows: list[T]
    """Those on this page."""
    matches: int
    search: str
    sort: str
    """A column's name, after a "-" if it is sorted from high to low."""
    page: int
    pages: int

    @classmethod
    def of(
        cls,
        items: Iterable[T],
        query: Mapping[str, str],
        text_of: Callable[[T], str],
        columns: Mapping[str, Callable[[T], Any]],
        default_sort: str,
    ) -> Self:
        """An item matches if its text has every word of `q`. A bad `sort` or `page` is ignored."""
        search, sort, page = query.get("q", ""), query.get("sort", ""), query.get("page", "")
        for word in search.lower().split()[:_MAX_SEARCH_WORDS]:
            items = [each for each in items if word in text_of(each).lower()]
        if sort.removeprefix("-") not in columns:
            sort = default_sort
        rows = sorted(items, key=columns[sort.removeprefix("-")], reverse=sort.startswith("-"))
        pages = math.ceil(len(rows) / _ROWS_PER_PAGE) or 1
        number = min(max(int(page[:9]), 1), pages) if page.isdecimal() else 1
        shown = rows[(number - 1) * _ROWS_PER_PAGE : number * _ROWS_PER_PAGE]
        return cls(shown, len(rows), search, sort, number, pages)

    @property
    def first(self) -> int:
        """The number of this page's first row, from 1."""
        return (self.page - 1) * _ROWS_PER_PAGE + 1
