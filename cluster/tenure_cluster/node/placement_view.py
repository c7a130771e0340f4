"""The newest placement that a node knows: from its own file, its copy of the catalog, or a peer."""

from collections.abc import Callable
from dataclasses import replace

import structlog

from tenure_cluster.catalog.machine import Catalog
from tenure_cluster.config.placement import Placement

log = structlog.get_logger()


class PlacementView:
    def __init__(
        self, name: str, placement: Placement, is_catalog_intact: Callable[[], bool]
    ) -> None:
        self.current = placement
        self.last_as_member = placement
        """What its replicas go by. In a later one, its name may stand for another node."""
        self.listeners: list[Callable[[], None]] = []
        """Called after each change."""
        self._name = name
        self._is_catalog_intact = is_catalog_intact

    @property
    def is_removed(self) -> bool:
        """Whether this node has been removed from the cluster. That is final."""
        return self._name not in self.current.members

    @property
    def others(self) -> list[str]:
        """The nodes that this one talks to."""
        return [] if self.is_removed else sorted(self.current.members.keys() - {self._name})

    def is_founder(self) -> bool:
        """Whether this node votes in a catalog that has the members it was formed with."""
        return self.current.version == 0 and self._is_catalog_intact()

    def follow(self, catalog: Catalog) -> Placement:
        """Learn from this node's copy of the catalog, and return the current placement."""
        if catalog.state.placement.version > self.current.version:
            self.learn(Placement.from_wire(catalog.state.placement))
        return self.current

    def learn(self, placement: Placement) -> None:
        if placement.version <= self.current.version or self.is_removed:
            return
        members, own = dict(placement.members), self.current.members[self._name]
        if members.get(self._name, own).added_in != own.added_in:
            del members[self._name]  # Its name has since been given to another node.
        before, self.current = self.current, replace(placement, members=members)
        if self.is_removed:
            log.warning("this node was removed from the cluster; switch it off", node=self._name)
        else:
            self.last_as_member = self.current
            if members.keys() != before.members.keys():
                log.info("nodes changed", node=self._name, nodes=",".join(sorted(members)))
        for listener in self.listeners:
            listener()
