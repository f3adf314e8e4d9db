"""Draws each case's ratio to the fastest peer as SVG: a row per workload, a panel per size."""

import math
from collections.abc import Iterator, Sequence

from report import Row, by_size

LEFT, TOP, PANEL, GAP, ROW = 140, 76, 240, 24, 26
TICKS = [1 / 16, 1 / 4, 1, 4, 16]
FASTER, SLOWER = "#2171b5", "#d94801"


def text(
    x: float, y: float, content: str, anchor: str = "middle", size: int = 12
) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} font-size="{size}">{content}</text>'


def rectangle(x: float, y: float, width: float, height: float, colour: str) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}"'
    return f'<rect {place} fill="{colour}"/>'


def panel(
    left: int, size: str, rows: Sequence[Row], workloads: Sequence[str]
) -> Iterator[str]:
    def x(ratio: float) -> float:
        share = math.log(ratio / TICKS[0], TICKS[-1] / TICKS[0])
        return left + GAP + (PANEL - 2 * GAP) * min(max(share, 0), 1)

    yield text(x(1), TOP - 22, size, size=14)
    for tick in TICKS:
        colour = "#555" if tick == 1 else "#ddd"
        yield rectangle(x(tick) - 0.5, TOP, 1, ROW * len(workloads), colour)
        yield text(
            x(tick), TOP - 5, f"{tick}x" if tick >= 1 else f"1/{1 / tick:.0f}", size=10
        )
    for row in rows:
        odd = row.case.size != size
        y = TOP + ROW * workloads.index(row.case.workload) + 3 + 10 * odd
        start, end = sorted([x(1), x(row.ratio)])
        yield rectangle(start, y, end - start, 9, FASTER if row.ratio >= 1 else SLOWER)
        yield text(end + 3, y + 8, f"{row.ratio:.2f}", "start", 9)


def draw(title: str, rows: Sequence[Row]) -> str:
    workloads = list(dict.fromkeys(row.case.workload for row in rows))
    panels = by_size(rows)
    width, height = LEFT + 3 * PANEL + GAP, TOP + ROW * len(workloads) + 10
    legend = "Speed relative to the fastest peer. Upper bar: even sides. Lower bar: odd sides."
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'width="{width}" font-family="sans-serif">'
        ),
        rectangle(0, 0, width, height, "white"),
        text(width / 2, 18, title, size=14),
        text(width / 2, 34, legend, size=11),
    ]
    for index, workload in enumerate(workloads):
        parts.append(text(LEFT, TOP + ROW * index + 17, workload, "end"))
    for index, (size, group) in enumerate(panels.items()):
        parts += panel(LEFT + index * PANEL, size, group, workloads)
    return "\n".join([*parts, "</svg>\n"])
