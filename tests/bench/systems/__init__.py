"""The systems compared, and whether each is installed."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.systems.contract import Cluster

TOOLS = Path(__file__).resolve().parents[3] / ".tools"
NATS_SERVER = TOOLS / "nats/usr/sbin/nats-server"
RABBITMQ_SERVER = TOOLS / "rabbitmq/bin/rabbitmq-server"

# The peers' clients stay out of .venv, which every user gets.
sys.path.append(str(TOOLS / "python"))


@dataclass(frozen=True)
class System:
    title: str
    module: str
    """Has `running`. It is imported late, since its client may not be installed."""
    client: str
    server: Path | None = None
    options: Mapping[str, object] = field(default_factory=dict)

    def missing(self) -> str | None:
        if self.server and not self.server.exists():
            return f"{self.server.name} is not installed"
        if not importlib.util.find_spec(self.client):
            return f"the Python package {self.client} is not installed"
        return None

    def running(self, directory: Path, **options: object) -> AbstractContextManager[Cluster]:
        module = importlib.import_module(f"{__name__}.{self.module}")
        return module.running(directory, **self.options, **options)


TENURE = "tenure"
SYSTEMS = {
    TENURE: System("Tenure", "tenure_nodes", "tenure"),
    "nats": System("NATS", "nats_nodes", "nats", NATS_SERVER),
    "nats-sync": System("NATS, flushing", "nats_nodes", "nats", NATS_SERVER, {"flush": True}),
    "rabbitmq": System("RabbitMQ", "rabbitmq_nodes", "aio_pika", RABBITMQ_SERVER),
}
