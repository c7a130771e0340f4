"""A round-robin TCP load balancer on loopback, with no health checks."""

from tests.relay import Relay


class Balancer(Relay):
    """Passes each connection to the next target. If that refuses, the caller is hung up on."""

    def __init__(self, targets):
        self.dials = 0
        self._targets = []
        for target in targets:
            host, port = target.rsplit(":", 1)
            self._targets.append((host, int(port)))
        super().__init__(targets[0])

    @property
    def open_connections(self):
        return len(self._connections)

    @property
    def _target(self):
        self.dials += 1
        return self._targets[self.dials % len(self._targets)]

    @_target.setter
    def _target(self, first):
        """A relay keeps one target here, and reads it for each connection."""
