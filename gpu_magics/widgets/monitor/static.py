"""The monitor as a plain output: what is left when it closes, and all there is where no page is open."""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby, pairwise

import numpy as np

from gpu_magics.display import colours
from gpu_magics.display.blocks import Block, Folded, Headline, Note, Picture
from gpu_magics.display.table import Column, Table
from gpu_magics.display.units import counted, percent, size
from gpu_magics.memory.live.history import CELL, IN_USE, TIME, USED, Track
from gpu_magics.memory.live.recording import Recording
from gpu_magics.memory.live.samples import LAYERS

MOST_CHARTS = 8
_MOST_ROWS = 50
_LEFT, _TOP, _WIDTH, _HEIGHT = 62, 24, 640, 130
_STEP = 2  # pixels
_FILLS = (colours.BLUE, "url(#hatch)", colours.GREY, colours.ORANGE, f"{colours.GREY}66")
_HATCH = (
    '<pattern id="hatch" width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)">'
    f'<path d="M0 0h6v6H0z" fill="{colours.SKY}" opacity=".35"/><path d="M0 0h2v6H0z" fill="{colours.SKY}"/>'
    "</pattern>"
)


def blocks(recording: Recording) -> list[Block]:
    tracks = list(recording.history.tracks.values())
    moment = datetime.fromtimestamp(recording.sampled).astimezone()
    when = f"As of {moment:%Y-%m-%d %H:%M:%S %Z}, not live."
    shown: list[Block] = []
    if len(tracks) > MOST_CHARTS or not tracks:
        shown += [Headline(f"{counted(len(tracks), 'device')}.", when), *_fullest(tracks)]
    else:
        for track in tracks:
            used = f"{track.source.title}: {size(track.latest.used)} of {size(track.source.total)} used"
            shown.append(Headline(f"{used}; peak {_peak(track)}.", when if track is tracks[0] else ""))
            shown += _picture(track, recording)
    shown += [Note(f"Worker {worker} {reason}.", "warning") for worker, reason in recording.absent]
    shown += map(Note, recording.notes)
    if recording.failure:
        shown.append(Note(f"Sampling failed: {recording.failure.message}", "bad"))
    if largest := recording.variables.largest:
        columns = [Column("", "code"), Column("", "number"), Column("")]
        rows = [(each.name, size(each.bytes), each.detail) for each in largest]
        shown.append(Folded("Largest variables", [Table(columns, rows)]))
    return shown


def _peak(track: Track) -> str:
    rows = track.rows()
    if np.isnan(rows[:, USED]).all():
        return size(None)
    row = rows[np.nanargmax(rows[:, USED])]
    return size(row[USED]) + ("" if np.isnan(row[CELL]) else f" in In[{row[CELL]:.0f}]")


def _fullest(tracks: list[Track]) -> Iterator[Block]:
    ranked = sorted(tracks, key=lambda track: -(track.latest.used or 0) / (track.source.total or 1))
    figures = [Column(title, "number") for title in ("used", "total", "peak", "utilisation")]
    rows = [
        (t.source.title, size(t.latest.used), size(t.source.total), _peak(t), percent(t.latest.utilisation))
        for t in ranked[:_MOST_ROWS]
    ]
    if rows:
        yield Table([Column("device"), *figures], rows)
    if len(ranked) > _MOST_ROWS:
        yield Note(f"These are the fullest {_MOST_ROWS}; `history` has them all.")


def _picture(track: Track, recording: Recording) -> Iterator[Block]:
    rows, span = track.rows(), recording.sampled - recording.began
    if span < 1 or not track.source.total:  # as first displayed, there is nothing to draw yet
        return
    layers = rows[:, IN_USE : IN_USE + len(LAYERS)]
    edges = np.nan_to_num(layers).cumsum(axis=1)
    # A picture cannot be zoomed, and little use of a large device would be a flat line.
    ceiling = 2 ** int(edges.max(initial=0)).bit_length()
    ceiling = ceiling if 1 < ceiling <= track.source.total / 4 else track.source.total
    # A column shows the highest of the row that it starts in and the rows inside it, so that no peak is lost.
    bounds = np.searchsorted(
        rows[:, TIME], np.linspace(recording.began, recording.sampled, _WIDTH // _STEP + 1), "right"
    )
    tops = np.array([edges[max(a - 1, 0) : b].max(axis=0, initial=0) for a, b in pairwise(bounds)])
    heights = np.rint((tops / ceiling).clip(max=1) * _HEIGHT).astype(int)
    parts = [_HATCH]
    for share in (0, 0.5, 1):
        y = _TOP + _HEIGHT * (1 - share)
        parts.append(f'<path d="M{_LEFT} {y}h{_WIDTH}" stroke="{colours.GREY}" opacity=".4"/>')
        parts.append(_text(_LEFT - 6, y + 4, size(share * ceiling), "end"))
    floor, x = np.zeros(len(heights), dtype=int), _LEFT
    for layer in np.flatnonzero(~np.isnan(layers).all(axis=0)):
        label = track.source.labels[layer]
        parts.append(f'<path d="{_area(floor, heights[:, layer])}" fill="{_FILLS[layer]}"/>')
        parts.append(f'<path d="M{x} 3h11v11h-11z" fill="{_FILLS[layer]}"/>{_text(x + 15, 13, label)}')
        floor, x = heights[:, layer], x + 34 + 6 * len(label)
    parts += _axis(recording, span)
    width, height = _LEFT + _WIDTH + 2, _TOP + _HEIGHT + 38
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'font-family="sans-serif" font-size="11" fill="{colours.GREY}">{"".join(parts)}</svg>'
    )
    yield Picture(svg.encode(), f"The memory of {track.source.title} over time")


def _area(floor: np.ndarray, top: np.ndarray) -> str:
    x, boxes = _LEFT, []
    for (low, high), run in groupby(zip(floor, top, strict=True)):
        width = _STEP * len(list(run))
        if high > low:
            boxes.append(f"M{x} {_TOP + _HEIGHT - high}h{width}v{high - low}H{x}z")
        x += width
    return "".join(boxes)


def _axis(recording: Recording, span: float) -> Iterator[str]:
    y, drawn, labelled = _TOP + _HEIGHT, -2.0, 0.0
    for mark in recording.marks:
        start, end = (
            _LEFT + _WIDTH * min((moment - recording.began) / span, 1)
            for moment in (mark.start, mark.end or recording.sampled)
        )
        if end - drawn >= 2:
            drawn = max(end, start + 1)
            yield f'<path d="M{start:.0f} {y + 3}h{max(end - start - 1, 1):.0f}v4H{start:.0f}z"/>'
        if labelled <= start <= _LEFT + _WIDTH - 30:
            yield _text(start, y + 19, label := f"In[{mark.number}]")
            labelled = start + 6 * len(label) + 4
    for x, moment, anchor in (_LEFT, recording.began, "start"), (_LEFT + _WIDTH, recording.sampled, "end"):
        yield _text(x, y + 34, f"{datetime.fromtimestamp(moment):%H:%M:%S}", anchor)


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'
