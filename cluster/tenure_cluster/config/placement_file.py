"""The file in which a node keeps the newest placement that it has acted on.

The node's copy of the catalog cannot serve for that. It is empty on a node that has just joined,
and it may be behind what the node has learned from a peer.

    "TenurePlacement"   format version, 4 bytes   CRC-32 of the rest, 4 bytes   a `Placement`
"""

import struct
import zlib
from contextlib import closing
from pathlib import Path

from tenure_cluster.config.placement import Placement
from tenure_cluster.errors import StartError
from tenure_cluster.raft import Disk
from tenure_proto.v1 import placement_pb2

FORMAT_VERSION = 1
FILE_NAME = "placement"
_MAGIC = b"TenurePlacement"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sII")
_DISK = Disk()


def read_placement(data_dir: Path, disk: Disk = _DISK) -> Placement | None:
    path = data_dir / FILE_NAME
    if not disk.exists(path):
        return None
    with closing(disk.open(path)) as file:
        data = file.read(0, file.size())
    magic, version, checksum = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0"))
    if magic == _MAGIC and version > FORMAT_VERSION:
        raise StartError(
            f"{path} has format version {version}; "
            f"this version of Tenure reads up to {FORMAT_VERSION}"
        )
    body = data[_HEADER.size :]
    if not body or (magic, version, checksum) != (_MAGIC, FORMAT_VERSION, zlib.crc32(body)):
        raise StartError(
            f"{path} is damaged; if the cluster has other nodes, empty {data_dir} and start this "
            "one with --join, and otherwise remove the file"
        )
    return Placement.from_wire(placement_pb2.Placement.FromString(body))


def write_placement(data_dir: Path, placement: Placement, disk: Disk = _DISK) -> None:
    """Replace the file atomically and durably."""
    body, draft = placement.to_wire().SerializeToString(), data_dir / f"{FILE_NAME}.new"
    disk.create(draft)
    with closing(disk.open(draft)) as file:
        file.write(0, [_HEADER.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(body)), body])
        file.flush()
    disk.rename(draft, data_dir / FILE_NAME)
    disk.flush_directory(data_dir)
