"""A network in memory, on a manual clock. With no faults set it is ordered and loses nothing."""

import heapq
import itertools
import math
import random
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Clock:
    def __init__(self, now: float = 1000.0) -> None:
        self.now = now

    def __call__(self) -> float:
        return self.now


class Packet(NamedTuple, Generic[T]):
    source: str
    target: str
    message: T


class Network(Generic[T]):
    def __init__(self, clock: Clock, rng: random.Random) -> None:
        self.latency_s = 0.001
        self.jitter_s = 0.0
        """The most random delay that is added to a message. It reorders messages."""
        self.extra_latency_s: Callable[[Packet[T]], float] = lambda _: 0.0
        self.loss = 0.0
        self.repeats = 0.0
        self.cuts: set[tuple[str, str]] = set()
        """The (source, target) pairs between which nothing passes."""
        self.admits: Callable[[Packet[T]], bool] = lambda _: True
        """Called with each packet as it is sent. The packet is dropped if it returns False."""
        self._clock, self._rng = clock, rng
        self._flying: list[tuple[float, int, Packet[T]]] = []
        self._serials = itertools.count()

    @property
    def next_arrival(self) -> float:
        return self._flying[0][0] if self._flying else math.inf

    def send(self, source: str, target: str, message: T) -> None:
        packet, chance = Packet(source, target, message), self._rng.random
        if not self.admits(packet) or (source, target) in self.cuts or chance() < self.loss:
            return
        for _ in range(2 if chance() < self.repeats else 1):
            arrival = self._clock() + self.latency_s + self.jitter_s * chance() ** 4
            arrival += self.extra_latency_s(packet)
            heapq.heappush(self._flying, (arrival, next(self._serials), packet))

    def arrivals(self) -> list[Packet[T]]:
        packets = []
        while self.next_arrival <= self._clock():
            packets.append(heapq.heappop(self._flying)[2])
        return packets

    def sever(self, one: str, other: str) -> None:
        self.cuts |= {(one, other), (other, one)}

    def heal(self) -> None:
        self.cuts.clear()
        self.jitter_s = self.loss = self.repeats = 0.0
        self.admits = lambda _: True
