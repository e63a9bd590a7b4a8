"""Draws a layer report as SVG."""

import itertools
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from nncc.analysis.arrangement import Box, arrange
from nncc.errors import printable
from nncc.ir.dims import describe

_LONGEST_TEXT = 44  # letters

# In pixels.
_LETTER_WIDTH = 7.3  # enough for each font of the style
_LINE_HEIGHT = 15
_TEXT_INSET_X = 8
_TEXT_INSET_Y = 4
_ROW_GAP = 30
_MARGIN = 16
_BEND = 6  # how far below its row an edge aims for its end

_STYLE = (
    "text{font:12px 'DejaVu Sans Mono',Menlo,Consolas,monospace;text-anchor:middle;fill:#1c2733}.kind{font-weight:bold}"
    ".pads{fill:#a3400c}rect{stroke:#5d6b7a;fill:#f4f5f7}.end{fill:#dff2df}.weights{fill:#dbe9fb}.window{fill:#fdeed8}"
    ".opaque{fill:#fff;stroke-dasharray:4 3}"
    ".edge{fill:none;stroke:#5d6b7a;stroke-width:1.2;marker-end:url(#tip)}.page{fill:#fff;stroke:none}"
)
_ARROW_TIP = (
    '<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto">'
    '<path d="M0 0L8 4L0 8z" fill="#5d6b7a"/></marker>'
)


@dataclass(frozen=True)
class _Label:
    """What a box shows."""

    name: str
    style: str
    lines: list[tuple[str, str]]
    """Each with its own style."""

    @property
    def width(self) -> float:
        columns = max(_columns(text) for text, _ in self.lines)
        return columns * _LETTER_WIDTH + 2 * _TEXT_INSET_X

    @property
    def height(self) -> float:
        return len(self.lines) * _LINE_HEIGHT + 2 * _TEXT_INSET_Y


def pads_text(row: dict[str, Any]) -> str:
    pads = "".join(f"({before},{after})" for before, after in row["pads"] or ())
    return f"{row['padding'] or ''} {pads}".strip()


def draw(report: dict[str, Any]) -> str:
    labels, edges = _boxes(report)
    routes = arrange(list(labels), edges)
    heights = _row_heights(labels)
    tops = list(itertools.accumulate((height + _ROW_GAP for height in heights), initial=0.0))
    width = max(box.right for box in itertools.chain(labels, *routes)) + 2 * _MARGIN
    height = tops[-1] - _ROW_GAP + 2 * _MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}"'
        f' viewBox="0 0 {width:.0f} {height:.0f}">',
        f"<style>{_STYLE}</style>",
        _ARROW_TIP,
        f'<rect class="page" width="100%" height="100%"/><g transform="translate({_MARGIN} {_MARGIN})">',
    ]
    for route in routes:
        parts.append(_edge(route, labels[route[0]].height, tops, heights))
    for box, label in labels.items():
        parts.extend(_box(box, label, tops[box.row]))
    parts.append("</g></svg>\n")
    return "\n".join(parts)


def _boxes(report: dict[str, Any]) -> tuple[dict[Box, _Label], list[tuple[Box, Box]]]:
    labels: dict[Box, _Label] = {}
    edges: list[tuple[Box, Box]] = []
    givers: dict[str, Box] = {}

    def add(label: _Label, reads: Sequence[str], gives: Sequence[str]) -> None:
        box = Box(label.width)
        labels[box] = label
        sources = dict.fromkeys(givers[name] for name in reads if name in givers)
        edges.extend((source, box) for source in sources)
        givers.update(dict.fromkeys(gives, box))

    for row in report["inputs"]:
        add(_label(row, "input", "end"), reads=[], gives=[row["name"]])
    for row in report["layers"]:
        label = _label(row, row["type"], "opaque" if row["opaque"] else _layer_style(row))
        add(label, reads=row["inputs"], gives=row["outputs"])
    for row in report["outputs"]:
        add(_label(row, "output", "end"), reads=[row["name"]], gives=[])
    return labels, edges


def _label(row: dict[str, Any], kind: str, style: str) -> _Label:
    texts = [(kind, "kind"), (row["name"], ""), (describe(row["shape"]), "")]
    if "pads" in row:
        texts.append((pads_text(row), "pads"))
    lines = [(_shortened(text), line_style) for text, line_style in texts if text]
    return _Label(row["name"], style, lines)


def _layer_style(row: dict[str, Any]) -> str:
    if row["parameters"]:
        return "weights"
    return "window" if row["padding"] else ""


def _row_heights(labels: Mapping[Box, _Label]) -> list[float]:
    heights = [0.0] * (max(box.row for box in labels) + 1)
    for box, label in labels.items():
        heights[box.row] = max(heights[box.row], label.height)
    return heights


def _box(box: Box, label: _Label, top: float) -> Iterator[str]:
    yield f"<g><title>{escape(printable(label.name))}</title>"
    yield f'<rect class="{label.style}" x="{box.left:.1f}" y="{top}"'
    yield f' width="{box.width:.1f}" height="{label.height}" rx="5"/>'
    for number, (text, style) in enumerate(label.lines, 1):
        yield f'<text class="{style}" x="{box.x:.1f}" y="{top + number * _LINE_HEIGHT}">{escape(text)}</text>'
    yield "</g>"


def _edge(route: Sequence[Box], first_height: float, tops: Sequence[float], heights: Sequence[float]) -> str:
    """Straight down through each row, and curved only in the gaps between rows, where no box is."""
    path = f"M{route[0].x:.1f} {tops[route[0].row] + first_height}"
    for upper, lower in itertools.pairwise(route):
        start = tops[upper.row] + heights[upper.row]
        end = tops[lower.row]
        x = _arrival_x(upper, lower)
        path += f"V{start}C{upper.x:.1f} {(start + end) / 2} {x:.1f} {start + _BEND} {x:.1f} {end}"
    return f'<path class="edge" d="{path}"/>'


def _arrival_x(upper: Box, lower: Box) -> float:
    """A little toward where the edge comes from, so that the arrow tips at one box do not cover each other."""
    lean = (upper.x - lower.x) / 5
    most = lower.width / 3
    return lower.x + max(-most, min(most, lean))


def _shortened(text: str) -> str:
    """The end is kept, as long names mostly share their start."""
    text = printable(text)
    return text if len(text) <= _LONGEST_TEXT else f"…{text[1 - _LONGEST_TEXT :]}"


def _columns(text: str) -> int:
    wide_letters = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide_letters
