"""Files that hold a shard's entries as a journal's segments would."""

from tenure_proto._files import FileOffset


class Segments:
    def __init__(self, directory, segment_bytes):
        self.paths = []
        self._directory = directory
        self._segment_bytes = segment_bytes
        self._free_bytes = 0

    def write(self, entry):
        if len(entry) > self._free_bytes:
            self.paths.append(self._directory / f"{len(self.paths)}.segment")
            self._free_bytes = max(self._segment_bytes, len(entry))
            self.paths[-1].write_bytes(bytes(self._free_bytes))
        with self.paths[-1].open("r+b") as file:
            offset = file.seek(-self._free_bytes, 2)
            file.write(entry)
        self._free_bytes -= len(entry)
        return FileOffset(self.paths[-1], offset)

    def trim(self):
        """Remove all that are full."""
        for path in self.paths[:-1]:
            path.unlink(missing_ok=True)
