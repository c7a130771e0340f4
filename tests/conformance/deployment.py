"""A cluster and its gateways, which many scenarios may share."""

import contextlib

from tests.waiting import until
from tests.web.gateways import gateway_to

_GATEWAYS = 2


class Deployment(contextlib.ExitStack):
    def __init__(self, nodes, admin, secured=None):
        super().__init__()
        self.nodes = nodes
        self.admin = admin
        """A Python client with every right, for setting scenes and seeing what became of them."""
        self.secured = secured
        self._gateways = []
        self._removed = set()

    @property
    def gateways(self):
        """Any that were killed are replaced."""
        self._gateways = [each for each in self._gateways if each.process.poll() is None]
        while len(self._gateways) < _GATEWAYS:
            self._gateways.append(self.enter_context(self.new_gateway(self.nodes.address)))
        return self._gateways

    @property
    def ca(self):
        return self.secured and self.secured.files / "common/ca.pem"

    def new_gateway(self, address):
        options = []
        if self.secured:
            identity = self.secured.files / "a"
            options = ["--tls-ca", self.ca, "--tls-cert", identity / "node.pem"]
            options += ["--tls-key", identity / "node.key"]
        return gateway_to(address, *options)

    def add_node(self, name):
        self.admin.add_node(name, self.nodes.reserve(name))
        self.nodes.join(name)
        self.nodes.wait_until_ready(name)

    def remove_node(self, name):
        """Return once it is no longer listed. It still runs."""
        self._removed.add(name)
        self.admin.remove_node(name)
        until(lambda: name not in [node.name for node in self.admin.status().nodes])

    def heal(self):
        """Bring back the nodes that were killed or frozen."""
        members = [name for name in self.nodes.names if name not in self._removed]
        for name in members:
            (self.nodes.resume if name in self.nodes.processes else self.nodes.start)(name)
        self.nodes.wait_until_ready(*members)
