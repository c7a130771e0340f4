"""The versions of the rules that this code knows.

The rules say what applying a log entry does to a state machine, and which formats it stores.
Replicas stay identical only if they apply each entry under the same rules, so any change to the
result of applying needs a new version, and every entry names the version it was written under.

A cluster runs one version at a time. It stays on the old one, and writes only old formats, until
every node knows a newer one and none was started with `--hold-rules`. Until then any node can go
back to older code. The cluster then activates the newer version, and never returns to the old.
"""

from collections.abc import Iterable

FIRST = 1
"""The oldest version. A node that reports none knows only this one."""
NEWEST = 2
"""The newest version that this code can apply. It can also apply all earlier ones."""


# A node and a client both refuse a feature of newer rules, and do so in these words.

CONTROLS = "a priority, an expiry, unique, or a date as the delay"
"""The features of a batch of version 2."""


def needs(feature: str, rules: int) -> str:
    return f"{feature} needs rules {rules} or later"


def unsupported(feature: str, rules: int, active: int, reasons: Iterable[str]) -> str:
    """Each reason names a node that holds the cluster back."""
    return f"{needs(feature, rules)}, but the cluster runs rules {active}: {'; '.join(reasons)}"


def not_heard_from(node: str) -> str:
    return f"node {node} has not been heard from"


def held_at(node: str, max_rules: int) -> str:
    return f"node {node} runs with --hold-rules {max_rules}"


def too_old(node: str, version: str, max_rules: int) -> str:
    return f"node {node} runs version {version}, which knows rules up to {max_rules}"
