"""Two replicas of a shard, which must agree whatever happens to one of them."""

from tenure_broker import Shard
from tenure_broker.testing import Driver
from tests.broker.segments import Segments


class Twins(Driver):
    """`shard` is in memory, serves the reads and is saved last. `twin` is on disk.

    Only the twin is told where its entries are stored, so only it has payload files.
    """

    def __init__(self, directory):
        super().__init__()
        self.path = directory / "twin.db"
        self.twin = Shard(0, self.path)
        self.unsaved = []
        self.configurations = {}
        """By the index of the entry that brought it."""
        self.segments = Segments(directory, segment_bytes=1024)

    def commit(self, entry):
        effects = super().commit(entry)
        self.unsaved.append((*self.shard.applied, entry, self.segments.write(entry)))
        assert self.twin.apply(*self.unsaved[-1]).results == effects.results
        assert self.twin.next_due_ms() == self.shard.next_due_ms()
        return effects

    def reconfigure(self, configuration):
        """Change the Raft group's members, as a replica's applier does."""
        self.commit(b"")
        index, _ = self.shard.applied
        self.configurations[index] = configuration
        self.shard.configuration = self.twin.configuration = configuration

    def save_twin(self):
        self.twin.save()
        self.unsaved.clear()

    def crash_twin(self):
        self.twin.close()
        self.twin = Shard(0, self.path)
        for index, *entry in self.unsaved:
            self.twin.apply(index, *entry)
            if index in self.configurations:
                self.twin.configuration = self.configurations[index]

    def import_twin(self):
        self.save_twin()
        chunks = list(self.twin.export())
        self.twin.close()
        importer = Shard.importer(self.path)
        for chunk in chunks:
            importer.add(chunk)
        assert importer.finish() == self.shard.applied
        self.twin = Shard(0, self.path)

    def compare(self):
        self.shard.save()
        self.save_twin()
        assert list(self.shard.export()) == list(self.twin.export())

    def close(self):
        self.shard.close()
        self.twin.close()
