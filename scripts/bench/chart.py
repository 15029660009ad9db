"""A bar chart of ratios, as SVG. It has no background, and its colours read on white and on dark pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from .harness import number

INK = "#737d88"
FILL = "#2f81f7"
WIDTH = 960
SUMMARIES_LEFT = 160
BARS_LEFT = 420
BARS_WIDTH = 420
TOP = 40
ROW_HEIGHT = 26
TITLE = "Best peer's server CPU per operation over aecast's: longer is better"


@dataclass(frozen=True)
class Bar:
    name: str
    summary: str
    ratio: float
    peer: str
    # A footnote, to say how this row differs from the others.
    note: str = ""


def draw(bars: Sequence[Bar]) -> str:
    notes = dict.fromkeys(bar.note for bar in bars if bar.note)
    marks = {note: "*" * count for count, note in enumerate(notes, 1)}
    unit = BARS_WIDTH / max(1.0, *(bar.ratio for bar in bars))
    bottom = TOP + ROW_HEIGHT * len(bars)
    shapes = [_text(WIDTH / 2, 20, "middle", TITLE)]
    for index, bar in enumerate(bars):
        top, length = TOP + ROW_HEIGHT * index, bar.ratio * unit
        caption = f"{number(bar.ratio)}× {bar.peer} {marks.get(bar.note, '')}".rstrip()
        shapes += [
            f'<g font-weight="bold">{_text(4, top + 18, "start", bar.name)}</g>',
            _text(SUMMARIES_LEFT, top + 18, "start", bar.summary),
            f'<rect x="{BARS_LEFT}" y="{top + 4}" width="{length:.1f}" height="19" rx="2" fill="{FILL}"/>',
            _text(BARS_LEFT + max(length, unit) + 8, top + 18, "start", caption),
        ]
    shapes += [
        f'<path d="M{BARS_LEFT + unit:.1f} {TOP}V{bottom + 4}" stroke="{INK}" stroke-width="1.5" stroke-dasharray="4 3"/>',
        _text(BARS_LEFT + unit, bottom + 20, "middle", "1× = best peer"),
    ]
    height = bottom + 30
    for note, mark in marks.items():
        shapes.append(_text(WIDTH / 2, height + 14, "middle", f"{mark} {note}"))
        height += ROW_HEIGHT
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="{INK}">'
    return "\n".join([opening, f"<title>{escape(TITLE)}</title>", *shapes, "</svg>\n"])


def _text(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
