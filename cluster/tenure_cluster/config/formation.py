"""What a cluster was formed with. Until its first change, that alone says who holds each shard."""

from dataclasses import dataclass

from tenure_proto.refusals import CATALOG


@dataclass(frozen=True)
class Formation:
    nodes: tuple[str, ...]
    """The founding nodes' names, sorted."""
    shards: int
    replicas: int

    def members(self, shard: int) -> tuple[str, ...]:
        """Return the nodes that found a shard, its preferred leader first."""
        count = len(self.nodes) if shard == CATALOG else self.replicas
        return tuple(self.nodes[(shard + rank) % len(self.nodes)] for rank in range(count))

    def __str__(self) -> str:
        return (
            f"nodes {', '.join(self.nodes)} with {self.shards} shards of {self.replicas} replicas"
        )
