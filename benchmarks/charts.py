"""Draws a benchmark's ratios as bars."""

from pathlib import Path

LEFT, WIDEST, BAR = 150, 440, 18
COLOURS = ("#2563a8", "#8fb8e0")
THREADS = ("1 thread", "2 threads")


def save_chart(path, ratios, series):
    """`ratios` has, for each row's name, one number for each of the series."""
    unit, row = WIDEST / max(1, *map(max, ratios.values())), BAR * len(series) + 10
    height = 50 + row * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" font-family="Arial" font-size="12">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{LEFT}" y="18">How many times better nncc is than the best peer (dashed: equal)</text>',
    ]
    for number, (name, values) in enumerate(ratios.items()):
        top = 34 + row * number
        parts.append(f'<text x="{LEFT - 8}" y="{top + row / 2}" text-anchor="end">{name}</text>')
        for index, (label, ratio) in enumerate(zip(series, values, strict=True)):
            y, colour = top + BAR * index, COLOURS[index % 2]
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{unit * ratio:.0f}" height="16" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + unit * max(ratio, 1) + 6:.0f}" y="{y + 12}">{ratio:.2f}, {label}</text>')
    parts.append(f'<path d="M{LEFT + unit:.0f} 28V{height - 14}" stroke="#000" stroke-dasharray="4"/></svg>\n')
    Path(path).write_text("\n".join(parts))
