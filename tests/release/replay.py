"""Applies entries to a state machine, and prints all that comes of each. Either version runs it.

python replay.py shard|catalog DATABASE STEP_ROWS < entries, in hexadecimal, one on each line
"""

import sys
from hashlib import sha256
from pathlib import Path

from tenure_broker import Granted, Shard
from tenure_cluster.catalog.machine import Catalog
from tenure_proto.refusals import RefusedError

ENTRIES_PER_EXPORT = 25


def show(result):
    if isinstance(result, RefusedError):
        return show(result.to_proto())
    if isinstance(result, Granted):
        return result.lease, show(result.refused)
    return result.SerializeToString().hex() if hasattr(result, "SerializeToString") else result


def show_delivery(delivery):
    """Leave out the ages, which the release lacks. They are only sent, and never stored."""
    for leased in delivery.leased if delivery else ():
        if hasattr(leased, "age_ms"):
            leased.ClearField("age_ms")
    return show(delivery)


def show_effects(shard, effects):
    leases = [each.lease for each in effects.results if isinstance(each, Granted) and each.lease]
    return (
        [show(result) for result in effects.results],
        [show_delivery(shard.delivery(lease)) for lease in leases],
        sorted(effects.groups),
        sorted(effects.streams),
        shard.next_due_ms(),
    )


def main(kind, database, step_rows):
    # The versions keep this bound in different modules. A small one splits all work into steps.
    [budget] = [module for name, module in sys.modules.items() if name.endswith(".budget")]
    budget.STEP_ROWS = int(step_rows)
    machine = Shard(0, Path(database)) if kind == "shard" else Catalog(Path(database))
    for index, line in enumerate(sys.stdin, 1):
        result = machine.apply(index, 1, bytes.fromhex(line))
        print(index, show_effects(machine, result) if kind == "shard" else show(result))
        if index % ENTRIES_PER_EXPORT == 0:
            machine.save()
            print(index, "export", sha256(b"".join(machine.export())).hexdigest())


if __name__ == "__main__":
    main(*sys.argv[1:])
