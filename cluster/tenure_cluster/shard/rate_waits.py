"""When to look again at the groups that wait for their rate. No entry is written meanwhile."""

import math
from heapq import heappop, heappush


class RateWaits:
    def __init__(self) -> None:
        self._due_ms: dict[int, int] = {}
        """By group id."""
        self._heap: list[tuple[int, int]] = []
        """The same, and times that a change of a group's rate has made too late."""

    @property
    def due_ms(self) -> float:
        if not self._heap:
            return math.inf
        due_ms, _ = self._heap[0]
        return due_ms

    def add(self, group_id: int, due_ms: int) -> None:
        if due_ms < self._due_ms.get(group_id, math.inf):
            self._due_ms[group_id] = due_ms
            heappush(self._heap, (due_ms, group_id))

    def take_due(self, time_ms: int) -> list[int]:
        groups = []
        while self.due_ms <= time_ms:
            due_ms, group_id = heappop(self._heap)
            if self._due_ms.get(group_id) == due_ms:
                del self._due_ms[group_id]
                groups.append(group_id)
        return groups
