"""Network partitions without root: nodes and clients reach each node through a relay on loopback.

To cut one pair of nodes, a relay must know who has dialled it, and on loopback the source address
does not say. But the first message that a node sends is its `Hello`, which has its own address
before any other, and gRPC sends that uncompressed.
"""

import threading
from collections.abc import Callable, Mapping
from functools import partial

from tests.relay import Relay

CLIENTS = "clients"
"""Stands for every caller that is not a node."""

_FRAME_HEADER_BYTES = 9
_PREFACE_BYTES = 24
_DATA_FRAME = 0


class Partitions:
    def __init__(self, addresses: Mapping[str, str]) -> None:
        """`addresses` are those that the nodes advertise, on which their relays will listen."""
        self.held_back = 0
        """How many times bytes have been held back by a cut."""
        self._addresses = addresses
        self._relays: dict[str, Relay] = {}
        self._cuts: set[tuple[str, str]] = set()
        self._healed = threading.Condition()

    def relay(self, node: str, real_port: int) -> None:
        """Relay a node's advertised address to the port on which it really listens."""
        _, port = self._addresses[node].split(":")
        self._relays[node] = Relay(
            f"127.0.0.1:{real_port}", port=int(port), new_gate=partial(self._new_gate, node)
        )

    def drop_relay(self, node: str) -> None:
        self._relays.pop(node).close()

    def cut(self, source: str, target: str) -> None:
        """Hold back all that one sends to the other, as TCP does when its packets are lost."""
        self._cuts.add((source, target))

    def delay(self, node: str, delay_s: float) -> None:
        """Put a node this far, each way, from all who dial it."""
        self._relays[node].delay_s = delay_s

    def heal(self) -> None:
        for relay in self._relays.values():
            relay.delay_s = 0
        with self._healed:
            self._cuts.clear()
            self._healed.notify_all()

    def reset(self, node: str) -> None:
        """Break the connections to a node, losing any bytes that are held back."""
        self._relays[node].cut()

    def close(self) -> None:
        for relay in self._relays.values():
            relay.close()
        self.heal()

    def _new_gate(self, node: str) -> Callable[[bytes, bool], None]:
        caller = _Caller(dict(self._addresses))

        def gate(data: bytes, inbound: bool) -> None:
            if inbound and caller.name is None:
                caller.overhear(data)
            link = (caller.name, node) if inbound else (node, caller.name)
            with self._healed:
                while link in self._cuts:
                    self.held_back += 1
                    self._healed.wait()

        return gate


class _Caller:
    """Reads HTTP/2 frames up to the first that has data, to learn who has dialled."""

    def __init__(self, addresses: Mapping[str, str]) -> None:
        self.name: str | None = None
        self._addresses = addresses
        self._heard = b""

    def overhear(self, data: bytes) -> None:
        self._heard += data
        rest = self._heard[_PREFACE_BYTES:]
        while len(rest) >= (end := _FRAME_HEADER_BYTES + int.from_bytes(rest[:3])):
            frame, rest = rest[:end], rest[end:]
            if frame[3] == _DATA_FRAME:
                places = {frame.find(at.encode()): node for node, at in self._addresses.items()}
                places.pop(-1, None)
                self.name = places[min(places)] if places else CLIENTS
                return
