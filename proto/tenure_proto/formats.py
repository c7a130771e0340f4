"""What can be wrong with a stored file."""


class DamagedError(Exception):
    """Stored bytes are not the ones that were written. The message names the file."""


class UnknownFormatError(Exception):
    """A file or an entry was written by a newer version. The message names it."""
