import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.cluster.raft.changing import ChangingGroup
from tests.cluster.raft.group import Group


@pytest.fixture
def form(tmp_path: Path) -> Iterator[Callable[..., Group]]:
    """Make groups. Unless `start` is false, `a` leads and all have applied its no-op.

    The members can change in one that is given `spares`, even if there are none.
    """
    groups: list[Group] = []
    numbers = itertools.count()

    def form(names: str = "abc", *, start: bool = True, **options: object) -> Group:
        kind = ChangingGroup if "spares" in options else Group
        group = kind(tmp_path / str(next(numbers)), names, **options)
        groups.append(group)
        if start:
            group.start()
            group.converge()
        return group

    yield form
    for group in groups:
        group.cut_power(list(group.members))
