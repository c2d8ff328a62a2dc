"""A picture of when each stream worked. Its size depends on its pixels, not on the number of events."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from gpu_magics.cuda.cupti.records import COPY, Rows
from gpu_magics.display import colours
from gpu_magics.display.blocks import Picture
from gpu_magics.display.units import duration
from gpu_magics.timing import spans
from gpu_magics.timing.profile.attribution import Attributed
from gpu_magics.timing.spans import Integers

_MOST_STREAMS = 8
_WIDTH, _LABELS, _LANE, _BAR = 600, 130, 20, 14  # pixels
_TEXT_WIDTH = 60
_SHADES = " ░▒▓█"
_OPACITIES = (0, 0.3, 0.5, 0.75, 1)
_COLOURS = {"kernels": colours.SKY, "copies": colours.ORANGE, "host waiting": colours.PURPLE}


class _Lane(NamedTuple):
    label: str
    parts: dict[str, tuple[Integers, Integers]]  # separate spans, by what they are


def timeline(run: Attributed) -> Picture:
    lanes = _lanes(run)
    length = max(run.ended, int(run.work["end"].max())) - run.began
    margin = max(len(lane.label) for lane in lanes)
    rows = []
    for lane in lanes:
        levels = _levels(sum(_coverage(part, length, _TEXT_WIDTH) for part in lane.parts.values()))
        rows.append(f"{lane.label:<{margin}} |{''.join(_SHADES[level] for level in levels)}|")
    rows.append(f"{'':<{margin}} 0{duration(length / 1e9):>{_TEXT_WIDTH + 1}}")
    return Picture(
        _svg(lanes, length).encode(), "Kernels and copies over time, by stream", stand_in="\n".join(rows)
    )


def _lanes(run: Attributed) -> list[_Lane]:
    work = run.work

    def covering(rows: Rows, chosen: Integers | slice = slice(None)) -> tuple[Integers, Integers]:
        return spans.merged(rows["start"][chosen] - run.began, rows["end"][chosen] - run.began)

    keys, streams = np.unique(work["device"].astype("i8") << 32 | work["stream"], return_inverse=True)
    costs = np.bincount(streams, work["end"] - work["start"])
    own_lane = np.sort(np.argsort(-costs)[: _MOST_STREAMS - (len(keys) > _MOST_STREAMS)])
    several_devices = keys[0] >> 32 != keys[-1] >> 32
    groups = {
        f"{f'GPU {keys[index] >> 32} ' if several_devices else ''}stream {keys[index] & 0xFFFFFFFF}": streams
        == index
        for index in own_lane
    }
    if len(own_lane) < len(keys):
        groups[f"{len(keys) - len(own_lane):,} other streams"] = ~np.isin(streams, own_lane)
    copies = work["kind"] == COPY
    lanes = [
        _Lane(label, {"kernels": covering(work, chosen & ~copies), "copies": covering(work, chosen & copies)})
        for label, chosen in groups.items()
    ]
    return [*lanes, _Lane("host waiting", {"host waiting": covering(run.waits)})] if len(run.waits) else lanes


def _coverage(part: tuple[Integers, Integers], length: int, columns: int) -> Integers:
    """The share of each column that the spans cover."""
    starts, ends = part
    if not len(starts):
        return np.zeros(columns)
    edges = np.linspace(0, length, columns + 1)
    begun = np.searchsorted(starts, edges)
    unfinished = np.where(begun, (ends[begun - 1] - edges).clip(min=0), 0)
    covered_so_far: Integers = np.r_[0, np.cumsum(ends - starts)][begun] - unfinished
    return np.diff(covered_so_far) / (length / columns)


def _levels(coverage: Integers | int) -> list[int]:
    """Any work at all shows."""
    return [int(level) for level in np.ceil(np.round(coverage, 9) * 4).clip(0, 4)]


def _svg(lanes: list[_Lane], length: int) -> str:
    axis = len(lanes) * _LANE
    shapes, drawn = [], set()
    for row, lane in enumerate(lanes):
        shapes.append(f'<g transform="translate({_LABELS} {row * _LANE + _LANE // 2})">')
        shapes.append(f'<text x="-8" y="4" text-anchor="end">{lane.label}</text>')
        shapes.append(_bars([(0, _WIDTH)], colours.GREY, 0.15))
        for what, part in lane.parts.items():
            runs: dict[int, list[tuple[int, int]]] = {}
            left = 0
            for level, columns in groupby(_levels(_coverage(part, length, _WIDTH))):
                runs.setdefault(level, []).append((left, width := len(list(columns))))
                left += width
            shapes += [
                _bars(bars, _COLOURS[what], _OPACITIES[level]) for level, bars in runs.items() if level
            ]
            drawn |= {what} if len(part[0]) else set()
        shapes.append("</g>")
    for tick in _ticks(length):
        x = _LABELS + round(tick / length * _WIDTH)
        label = duration(tick / 1e9, digits=2).replace(".0 ", " ") if tick else "0"
        shapes.append(f'<path d="M{x} {axis - 2}v4" stroke="{colours.GREY}"/>')
        shapes.append(f'<text x="{x}" y="{axis + 14}" text-anchor="middle">{label}</text>')
    legend = "".join(
        f'<tspan fill="{_COLOURS[what]}">■ </tspan>{what}\u2003'
        for what in ("kernels", "copies")
        if what in drawn
    )
    shapes.append(f'<text x="{_LABELS}" y="{axis + 32}">{legend}paler where partly idle</text>')
    width, height = _LABELS + _WIDTH + 24, axis + 38
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="system-ui,sans-serif" font-size="11" '
        f'fill="{colours.GREY}">{"".join(shapes)}</svg>'
    )


def _ticks(length: int) -> range:
    """At most seven, at round times."""
    power = 10 ** max(len(str(length)) - 2, 0)
    return range(0, length + 1, next(power * step for step in (2, 5, 10, 20) if length < 7 * power * step))


def _bars(bars: list[tuple[int, int]], colour: str, opacity: float) -> str:
    path = "".join(f"M{left} 0h{width}" for left, width in bars)
    return f'<path d="{path}" stroke="{colour}" stroke-width="{_BAR}" opacity="{opacity}"/>'
