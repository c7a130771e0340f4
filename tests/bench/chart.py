"""The comparison with the peers as an SVG: a panel of bars for each claim."""

from collections.abc import Iterator
from html import escape

from tests.bench.claims import AGAINST_PEERS, Claim
from tests.bench.results import Results, Series
from tests.bench.systems import SYSTEMS, TENURE
from tests.bench.table import number, shown_series

_COLUMNS = 2
_PANEL_WIDTH, _PANEL_HEIGHT = 440, 140
_MARGIN = 16
_BARS_LEFT, _LONGEST_BAR, _BAR_HEIGHT, _BAR_PITCH = 104, 250, 15, 21
_INK, _FAINT, _OURS, _THEIRS = "#1f2328", "#656d76", "#2f7ed8", "#b6bec7"


def svg(results: Results) -> str:
    panels = [(claim, bars) for claim in AGAINST_PEERS if (bars := _bars(claim, results))]
    width = _COLUMNS * _PANEL_WIDTH + 2 * _MARGIN
    height = -(-len(panels) // _COLUMNS) * _PANEL_HEIGHT + 2 * _MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img"'
        f' font-family="sans-serif" font-size="12" fill="{_INK}">',
        "<title>Tenure and its peers: medians, with a line from lowest to highest</title>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for index, (claim, bars) in enumerate(panels):
        row, column = divmod(index, _COLUMNS)
        left, top = _MARGIN + column * _PANEL_WIDTH, _MARGIN + row * _PANEL_HEIGHT
        lines += [f'<g transform="translate({left} {top})">', *_panel(claim, bars), "</g>"]
    return "\n".join([*lines, "</svg>", ""])


def _bars(claim: Claim, results: Results) -> dict[str, Series]:
    found = {system: shown_series(claim, system, results) for system in SYSTEMS}
    return {system: series for system, series in found.items() if series and series.samples}


def _panel(claim: Claim, bars: dict[str, Series]) -> Iterator[str]:
    better = "more" if claim.relation == "≥" else "less"
    yield f'<text y="14" font-size="14" font-weight="bold">{escape(claim.title)}</text>'
    yield f'<text y="30" fill="{_FAINT}">{claim.unit}; {better} is better</text>'
    scale = _LONGEST_BAR / max(max(series.values) for series in bars.values())
    for index, (system, series) in enumerate(bars.items()):
        top = 40 + index * _BAR_PITCH
        low, high = (_BARS_LEFT + pick(series.values) * scale for pick in (min, max))
        yield f'<text y="{top + 12}">{escape(SYSTEMS[system].title)}</text>'
        yield (
            f'<rect x="{_BARS_LEFT}" y="{top}" width="{series.median * scale:.1f}"'
            f' height="{_BAR_HEIGHT}" fill="{_OURS if system == TENURE else _THEIRS}"/>'
        )
        yield f'<path d="M{low:.1f} {top + _BAR_HEIGHT / 2}H{high:.1f}" stroke="{_INK}"/>'
        yield f'<text x="{high + 6:.1f}" y="{top + 12}">{number(series.median)}</text>'
