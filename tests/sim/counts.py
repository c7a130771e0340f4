"""The tables that show that a run was not idle."""

from collections.abc import Mapping


def print_counts(title: str, counts: Mapping[str, int]) -> None:
    print(f"\n{title}")
    for name, count in sorted(counts.items()):
        print(f"{count:>12,}  {name.replace('_', ' ')}")
