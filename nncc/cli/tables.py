"""Tables and lines that fit the terminal. In a pipe without COLUMNS nothing is cut, so that grep finds a name."""

import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from decimal import Decimal

from nncc.errors import printable

_GAP = "  "
_LEAST_NAME = 20


def _terminal_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() or "COLUMNS" in os.environ else sys.maxsize


def print_line(text: str) -> None:
    print(textwrap.fill(printable(text), _terminal_width(), subsequent_indent="    ", break_on_hyphens=False))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> None:
    """The first column holds names. The columns that find no room follow in another table."""
    from rich.cells import cell_len

    lines = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, part in enumerate(_parts(widths, _terminal_width())):
        if number:
            print()
        for line in lines:
            cells = []
            for index, width in part.items():
                cell = _shortened(line[index], width)
                gap = " " * (width - cell_len(cell))
                cells.append(gap + cell if index in right else cell + gap)
            print(_GAP.join(cells).rstrip())


def _parts(widths: Sequence[int], room: int) -> list[dict[int, int]]:
    """For each table, the widths of its columns by their index."""
    spare = room - min(widths[0], _LEAST_NAME)
    parts: list[dict[int, int]] = [{}]
    for index, width in enumerate(widths[1:], 1):
        if parts[-1] and _taken(parts[-1]) + len(_GAP) + width > spare:
            parts.append({})
        parts[-1][index] = max(min(width, spare - len(_GAP)), 1)
    return [{0: max(min(widths[0], room - _taken(part)), 1), **part} for part in parts]


def _taken(part: dict[int, int]) -> int:
    return sum(len(_GAP) + width for width in part.values())


def _shortened(text: str, width: int) -> str:
    """Mostly the end is kept, as long names share their start."""
    from rich.cells import cell_len, set_cell_size

    if cell_len(text) <= width:
        return text
    start = width // 4
    return f"{set_cell_size(text, start)}~{set_cell_size(text[::-1], width - start - 1)[::-1]}"


def kernel_text(kernel: Sequence[int] | None) -> str:
    return "x".join(map(str, kernel or ()))


def spelt_bytes(number: int) -> str:
    if number < 1024:
        return f"{number} B"
    power = min((number.bit_length() - 1) // 10, 3)
    # A float cannot hold the figures of an absurd model.
    return f"{Decimal(number) / 1024**power:.1f} {'KMG'[power - 1]}iB"
