"""The results as Markdown, aligned so that it reads in a terminal too."""

from collections.abc import Callable, Sequence

from tests.bench.claims import AGAINST_PEERS, SECTIONS, Claim, Verdict, judge
from tests.bench.results import Results, Series
from tests.bench.systems import SYSTEMS, TENURE


def markdown(results: Results, wanted: Callable[[Series], bool] = lambda series: True) -> str:
    """Tables of the claims that have a wanted series, with notes, then the runs behind them."""
    blocks, runs = [], set()
    for title, claims in SECTIONS.items():
        shown = [c for c in claims if any(map(wanted, results.figures.get(c.figure, {}).values()))]
        if not shown:
            continue
        systems = list(SYSTEMS) if claims is AGAINST_PEERS else [TENURE]
        systems = [s for s in systems if any(shown_series(c, s, results) for c in shown)]
        header = [title, *(SYSTEMS[s].title for s in systems), "Ratio", "Target", "Verdict"]
        blocks.append(_aligned([header, *(_line(claim, systems, results) for claim in shown)]))
        blocks.append(_notes(shown, results))
        runs |= {each.run for c in shown for s in systems if (each := shown_series(c, s, results))}
    blocks.append("Each figure is a median, with the lowest and highest in brackets.")
    blocks.append("\n".join(_provenance(run, results) for run in sorted(runs)))
    return "\n\n".join(filter(None, blocks)) + "\n"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def shown_series(claim: Claim, system: str, results: Results) -> Series | None:
    """In a row that a peer has no counterpart for, it shows the figure that stands in."""
    series = results.get(claim.figure, system)
    if series is None and system != TENURE and claim.baseline:
        return results.get(claim.baseline.figures[0], system)
    return series


def _line(claim: Claim, systems: list[str], results: Results) -> list[str]:
    verdict = judge(claim, results)
    cells = [_cell(shown_series(claim, system, results)) for system in systems]
    ratio = "" if verdict.ratio is None else f"{verdict.ratio:.2f}"
    return [f"{claim.title} ({claim.unit})", *cells, ratio, _target(claim, results), _word(verdict)]


def _cell(series: Series | None) -> str:
    if series is None or not series.samples:
        return "failed" if series else ""
    values = series.values
    spread = f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
    return number(series.median) + spread


def _target(claim: Claim, results: Results) -> str:
    if claim.relation is None:
        ours = results.get(claim.figure, TENURE)
        return "no election" if ours and ours.elections is not None else ""
    return f"{claim.relation} {claim.bound:,.{3 if claim.bound < 1000 else 6}g}" + (
        f" of {claim.baseline.title}" if claim.baseline else ""
    )


def _word(verdict: Verdict) -> str:
    word = {True: "met", False: "MISSED", None: ""}[verdict.met]
    return "; ".join(filter(None, [word, *verdict.remarks]))


def _notes(claims: Sequence[Claim], results: Results) -> str:
    """Each note once, with what it applies to."""
    subjects: dict[str, dict[str, None]] = {}
    for claim in claims:
        for system, series in results.figures[claim.figure].items():
            subject = claim.title + ("" if system == TENURE else f" ({SYSTEMS[system].title})")
            notes = [sample.note for sample in series.samples if sample.note]
            for note in notes + [f"failed, {failure}" for failure in series.failures]:
                subjects.setdefault(note, {})[subject] = None
    return "\n".join(f"- {'; '.join(titles)}: {note}" for note, titles in subjects.items())


def _provenance(run: str, results: Results) -> str:
    facts = results.runs[run]
    versions = ", ".join(dict.fromkeys(facts["versions"].values()))
    return f"- {run[:16].replace('T', ' ')} UTC, {facts['sizes']}: {versions}; {facts['machine']}"


def _aligned(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    header, *body = lines
    padded = (map(str.ljust, line, widths) for line in (header, ["-" * w for w in widths], *body))
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)
