"""Partitions without root: nodes and clients reach each node through a relay on loopback.

A relay must know who is dialling, and a connection does not say. But the first message that a
node sends is its `Hello`, which holds its address, and gRPC sends that as it is.
"""

import asyncio
from collections.abc import Mapping

CLIENTS = "clients"

_READ_BYTES = 65_536
_FRAME_HEADER_BYTES = 9
_PREFACE_BYTES = 24
_DATA_FRAME = 0


class Relays:
    def __init__(self, addresses: Mapping[str, str]) -> None:
        """`addresses` are the ones to listen on: those that the nodes give for themselves."""
        self.held_back = 0
        """How often bytes have met a cut."""
        self._addresses = addresses
        self._cuts: set[tuple[str, str]] = set()
        self._healed = asyncio.Event()
        self._servers: list[asyncio.Server] = []
        self._connections: dict[asyncio.Task[None], str] = {}

    async def open(self, node: str, port: int) -> None:
        """Pass what comes to the node's address on to the port where it really listens."""

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.create_task(self._relay(node, port, reader, writer))
            self._connections[task] = node
            task.add_done_callback(self._connections.pop)

        host, _, listed_port = self._addresses[node].partition(":")
        self._servers.append(await asyncio.start_server(accept, host, int(listed_port)))

    def cut(self, source: str, target: str) -> None:
        """Hold back all that one sends to the other, as TCP does when its packets are lost."""
        self._cuts.add((source, target))

    def heal(self) -> None:
        self._cuts.clear()
        self._healed.set()
        self._healed.clear()

    def reset(self, node: str) -> None:
        """Break the connections to a node, with whatever they hold."""
        for task, target in self._connections.items():
            if target == node:
                task.cancel()

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        for node in self._addresses:
            self.reset(node)
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _relay(
        self,
        node: str,
        port: int,
        from_caller: asyncio.StreamReader,
        to_caller: asyncio.StreamWriter,
    ) -> None:
        caller = _Caller(self._addresses)
        writers = [to_caller]

        async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            inward = reader is from_caller
            while data := await reader.read(_READ_BYTES):
                if inward and caller.name is None:
                    caller.overhear(data)
                while ((caller.name, node) if inward else (node, caller.name)) in self._cuts:
                    self.held_back += 1
                    await self._healed.wait()
                writer.write(data)
                await writer.drain()
            raise ConnectionResetError

        try:
            from_node, to_node = await asyncio.open_connection("127.0.0.1", port)
            writers.append(to_node)
            async with asyncio.TaskGroup() as directions:
                directions.create_task(carry(from_caller, to_node))
                directions.create_task(carry(from_node, to_caller))
        except* OSError:
            pass  # One end has gone, and the other learns that from being closed.
        finally:
            for writer in writers:
                writer.close()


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
                named = (node for node, at in self._addresses.items() if at.encode() in frame)
                self.name = next(named, CLIENTS)
                return
