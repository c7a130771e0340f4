"""What stands in for `Transport`: which peers a process has a stream to, by the real `Handshake`.

An exchange of hellos takes no time, but needs both processes awake and the link whole both ways.
"""

from tenure_cluster.peers.handshake import Handshake
from tenure_proto.refusals import RefusedError

_REDIAL_S = 0.25


class Streams:
    def __init__(self, process, handshake: Handshake) -> None:
        self.outgoing = {}
        """By peer, the `Process` that answered. It may have lost power since."""
        self._incoming = {}
        """By machine, the hello that it has accepted."""
        self._process, self._handshake = process, handshake
        self._machine, self._node = process.machine, process.node
        self._loop = self._machine.wires.loop
        self._redial = None
        self._node.placement.listeners.append(lambda: self._loop.call_soon(self.dial))

    def accepts(self, sender) -> bool:
        """Whether a frame from this machine is read. If not, the stream that carried it ends."""
        if sender in self._incoming and self._handshake.is_from_peer(self._incoming[sender]):
            return True
        self._incoming.pop(sender, None)
        if sender.process is not None:
            sender.process.streams.lose(self._machine)
        return False

    def lose(self, machine) -> None:
        """The stream to a machine has broken, if there was one."""
        if machine.name in self.outgoing and self.outgoing[machine.name].machine is machine:
            del self.outgoing[machine.name]
            self._process.pass_event(self._node.stepper.peer_down, machine.name)
            self._dial_later()

    def hear_end_of(self, machine) -> None:
        """The connections of its processes, past and present, have closed."""
        if machine in self._incoming:
            for life in machine.lives:
                self._process.pass_event(self._node.stepper.connection_closed, machine.name, life)

    def dial(self) -> None:
        """Close the streams that the placement no longer wants, and try to open the others."""
        if self._machine.process is not self._process:
            return
        others, peers = self._node.placement.others, self._node.peers
        for name, process in list(self.outgoing.items()):
            if name not in others or peers[name].address != process.machine.address:
                self.lose(process.machine)
        for name in others:
            machine = self._machine.wires.at(peers[name].address)
            if machine is None or machine.process is None:
                # Whatever starts there has everybody dial again.
                peers[name].dial_failed = name not in self.outgoing
            elif self.outgoing.get(name) is not machine.process:
                peers[name].dial_failed = not self._open(name, machine)
                if peers[name].dial_failed:
                    self._dial_later()

    def _dial_later(self) -> None:
        def redial() -> None:
            self._redial = None
            self.dial()

        self._redial = self._redial or self._loop.call_later(_REDIAL_S, redial)

    def _open(self, name: str, machine) -> bool:
        if not self._machine.reaches(machine):
            return False
        far = machine.process.streams
        greeting, answer = self._handshake.greeting(), far._handshake.greeting()
        is_accepted = far._accept(self._machine, greeting)
        try:
            self._handshake.check(answer, name)
        except RefusedError:
            return False
        if is_accepted:
            self.outgoing[name] = machine.process
            self._process.pass_event(self._node.stepper.peer_up, name)
        return is_accepted

    def _accept(self, machine, greeting) -> bool:
        try:
            self._handshake.check(greeting)
        except RefusedError:
            self._machine.witness.counts["hellos refused"] += 1
            return False
        self._incoming[machine] = greeting.hello
        self._node.peers.set_addresses(machine.name, greeting.hello.address, "")
        self._loop.call_soon(self.dial)
        return True
