"""A round-robin queue, in which a client with many waiters delays no other by more than one."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class FairQueue(Generic[T]):
    """Owners are served in rotation, and each owner's items leave in the order of their arrival."""

    def __init__(self) -> None:
        self._by_owner: OrderedDict[Hashable, OrderedDict[T, None]] = OrderedDict()
        self.owners = self._by_owner.keys()
        """A live view of those who have items."""

    def push(self, owner: Hashable, item: T) -> None:
        self._by_owner.setdefault(owner, OrderedDict())[item] = None

    def pop(self, is_eligible: Callable[[Hashable], bool] = lambda _: True) -> T | None:
        """Take an item of the first eligible owner, who then goes to the back."""
        for owner, items in self._by_owner.items():
            if is_eligible(owner):
                item = next(iter(items))
                self._by_owner.move_to_end(owner)
                self.discard(owner, item)
                return item
        return None

    def discard(self, owner: Hashable, item: T) -> None:
        if (items := self._by_owner.get(owner)) is not None:
            items.pop(item, None)
            if not items:
                del self._by_owner[owner]
