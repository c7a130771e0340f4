"""What a scenario is given: a language's client, a deployment, and a stream of its own.

An *endpoint* is a `HOST:PORT` that a client is given: a node's for a gRPC client, and a gateway's
for an HTTP client. Scenarios speak of endpoints, so that each applies to every language.
"""

import contextlib
import functools
import itertools
import signal
import string

from tenure_proto.routing import route
from tests.addresses import hold_dead_address
from tests.conformance.driver import Driver
from tests.relay import Relay
from tests.waiting import PATIENCE, until

GROUP = "workers"
LONG_MS = 600_000
"""A lease, a delay or a wait that does not end during a scenario."""

_numbers = itertools.count()


class Stage(contextlib.ExitStack):
    def __init__(self, language, command, deployment):
        super().__init__()
        self.language = language
        self.deployment = deployment
        self.nodes, self.admin = deployment.nodes, deployment.admin
        self.stream = f"{language.name}-{next(_numbers)}"
        self._command = command

    @functools.cached_property
    def client(self):
        return self.connect()

    def connect(self, endpoints=None, *, timeout_s=PATIENCE, **settings):
        environment = self.environment(endpoints, **settings)
        return self.enter_context(Driver(self._command, environment, timeout_s))

    def environment(self, endpoints=None, *, token=None, ca=None):
        endpoints, ca = endpoints or self.endpoints(), ca or self.deployment.ca
        settings = {"TENURE_TOKEN": token, "TENURE_TLS_CA": ca, "NODE_EXTRA_CA_CERTS": ca}
        if self.language.over_http:
            scheme = "https" if ca else "http"
            return settings | {"TENURE_URL": ",".join(f"{scheme}://{at}" for at in endpoints)}
        return settings | {"TENURE_ADDRESS": ",".join(endpoints)}

    # The stream and its group.

    def declare(self, *payloads, shards=1, **group_settings):
        """Declare both, publish the payloads, and return their receipts."""
        self.admin.declare_stream(self.stream, shards=shards)
        self.admin.declare_group(self.stream, GROUP, **group_settings)
        return self.admin.publish_many(self.stream, payloads)

    def lease_one(self, client=None, **options):
        """Have the client poll until it gets a message."""
        [message] = (client or self.client).poll(self.stream, GROUP, wait_ms=20_000, **options)
        return message

    def locate(self, record):
        return self.admin.locate(self.stream, GROUP, record.shard, record.offset)

    def wait_for(self, record, state):
        until(lambda: self.locate(record).state == state)

    def ledger(self):
        return self.admin.ledger(self.stream, GROUP)

    def stored(self):
        return [record.payload for record in self.admin.replay(self.stream)]

    def keys_by_shard(self):
        """A key for each of the stream's shards."""
        shards = self.admin.declare_stream(self.stream).shard_ids
        return {route(key, "", shards): key for key in string.ascii_letters}

    # Nodes and endpoints.

    def leader(self):
        """The node that leads the stream's first shard."""
        shard = self.admin.declare_stream(self.stream).shard_ids[0]
        return until(lambda: self.admin.status().shards[shard].leader)

    def follower(self):
        leader = self.leader()
        return next(name for name in self.nodes.names if name != leader)

    def endpoints(self):
        if self.language.over_http:
            return [f"127.0.0.1:{gateway.port}" for gateway in self.deployment.gateways]
        return list(self.nodes.addresses.values())

    def serving_endpoint(self):
        """An endpoint that serves the stream's first shard without a redirect."""
        if self.language.over_http:
            return self.endpoints()[0]
        return self.nodes.addresses[self.leader()]

    def endpoint_for(self, address):
        """An endpoint that knows the cluster only by this address of a node."""
        if self.language.over_http:
            return f"127.0.0.1:{self.enter_context(self.deployment.new_gateway(address)).port}"
        return address

    def dead_endpoint(self):
        """One that refuses connections."""
        return self.enter_context(hold_dead_address())

    def relay(self, **options):
        """A relay in front of the serving endpoint."""
        return self.enter_context(contextlib.closing(Relay(self.serving_endpoint(), **options)))

    # Faults. They are healed after the scenario.

    def kill(self, endpoint):
        for gateway in self._gateways_at(endpoint):
            gateway.process.kill()
            gateway.process.wait()
        for name in self._nodes_at(endpoint):
            self.nodes.kill(name)

    def freeze(self, endpoint):
        for gateway in self._gateways_at(endpoint):
            gateway.process.send_signal(signal.SIGSTOP)
            self.callback(gateway.process.send_signal, signal.SIGCONT)
        for name in self._nodes_at(endpoint):
            self.nodes.pause(name)

    def _gateways_at(self, endpoint):
        gateways = self.deployment.gateways if self.language.over_http else ()
        return [each for each in gateways if endpoint == f"127.0.0.1:{each.port}"]

    def _nodes_at(self, endpoint):
        return [name for name, address in self.nodes.addresses.items() if address == endpoint]
