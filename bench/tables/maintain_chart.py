"""The chart of what maintenance writes against what queries read."""

import math
from collections.abc import Sequence
from typing import NamedTuple

LEFT, RIGHT, TOP, BOTTOM = 80, 740, 58, 338
OURS, STOCK = "#1f6fb2", "#c0392b"


class Point(NamedTuple):
    label: str
    written_mib: float
    read_kib: float


class Axis:
    """Logarithmic, from the tick below the values to the one above them."""

    def __init__(self, values: Sequence[float], start: int, end: int) -> None:
        ticks = [step * 10.0**power for power in range(-3, 9) for step in (1, 2, 5)]
        low = max(tick for tick in ticks if tick < min(values) / 1.5)
        high = min(tick for tick in ticks if tick > max(values) * 1.2)
        self.ticks = [tick for tick in ticks if low <= tick <= high]
        self.start, self.end = start, end

    def __call__(self, value: float) -> float:
        share = math.log(value / self.ticks[0]) / math.log(self.ticks[-1] / self.ticks[0])
        return round(self.start + (self.end - self.start) * share, 1)


def chart(subtitle: str, ours: Sequence[Point], stock: Sequence[Point]) -> str:
    x = Axis([point.written_mib for point in [*ours, *stock]], LEFT, RIGHT - 15)
    y = Axis([point.read_kib for point in [*ours, *stock]], BOTTOM, TOP)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{BOTTOM + 48}" font-family="sans-serif"'
        ' font-size="13"><rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">What maintenance writes, and what a lookup then reads</text>',
        f'<text x="10" y="40" fill="#555">{subtitle}</text>',
        f'<text x="{(LEFT + RIGHT) // 2}" y="{BOTTOM + 38}" text-anchor="middle">MiB written in all nights</text>',
        f'<text transform="translate(20 {(TOP + BOTTOM) // 2}) rotate(-90)" text-anchor="middle">'
        "KiB read by a lookup</text>",
    ]
    for tick in x.ticks:
        parts.append(f'<path d="M{x(tick)} {TOP}V{BOTTOM}" stroke="#e4e4e4"/>')
        parts.append(f'<text x="{x(tick)}" y="{BOTTOM + 18}" text-anchor="middle">{tick:,g}</text>')
    for tick in y.ticks:
        parts.append(f'<path d="M{x.start} {y(tick)}H{x.end}" stroke="#e4e4e4"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{y(tick) + 4}" text-anchor="end">{tick:,g}</text>')
    line = " ".join(f"{x(point.written_mib)},{y(point.read_kib)}" for point in ours)
    parts.append(f'<polyline points="{line}" fill="none" stroke="{OURS}"/>')
    for point in ours:
        parts.append(mark(point, x, y, OURS, 'dx="6" dy="-8"'))
    for point in stock:
        parts.append(mark(point, x, y, STOCK, 'dx="4" dy="19" text-anchor="end"'))
    return "\n".join([*parts, "</svg>\n"])


def mark(point: Point, x: Axis, y: Axis, colour: str, placing: str) -> str:
    across, down = x(point.written_mib), y(point.read_kib)
    return (
        f'<circle cx="{across}" cy="{down}" r="4.5" fill="{colour}">'
        f"<title>{point.written_mib:,.0f} MiB, {point.read_kib:,.0f} KiB</title></circle>"
        f'<text x="{across}" y="{down}" fill="{colour}" {placing}>{point.label}</text>'
    )
