"""The monitor as a plain output. It is shown after the monitor closes, and wherever widgets cannot run."""

from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise

import numpy as np

from gpu_magics.display import colours
from gpu_magics.display.blocks import Block, Folded, Headline, Note
from gpu_magics.display.chart import HATCHED, LETTER_WIDTH, Chart, equal_runs
from gpu_magics.display.table import Column, Table
from gpu_magics.display.units import counted, percent, size
from gpu_magics.memory.live.history import CELL, IN_USE, TIME, USED, Track
from gpu_magics.memory.live.recording import Recording
from gpu_magics.memory.live.samples import LAYERS

MOST_CHARTS = 8
_MOST_ROWS = 50
_LEFT, _TOP, _WIDTH, _HEIGHT = 62, 24, 640, 130
_STEP = 2  # pixels
_FILLS = (colours.BLUE, HATCHED, colours.GREY, colours.ORANGE, f"{colours.GREY}66")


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
    # A picture cannot be zoomed, so the scale shrinks when a large device is hardly used.
    ceiling = 2 ** int(edges.max(initial=0)).bit_length()
    ceiling = ceiling if 1 < ceiling <= track.source.total / 4 else track.source.total
    # Each column shows the highest value during its time, so that no peak is lost.
    bounds = np.searchsorted(
        rows[:, TIME], np.linspace(recording.began, recording.sampled, _WIDTH // _STEP + 1), "right"
    )
    tops = np.array([edges[max(a - 1, 0) : b].max(axis=0, initial=0) for a, b in pairwise(bounds)])
    heights = np.rint((tops / ceiling).clip(max=1) * _HEIGHT).astype(int)
    chart = Chart(_LEFT + _WIDTH + 2, _TOP + _HEIGHT + 38)
    for share in (0, 0.5, 1):
        y = _TOP + _HEIGHT * (1 - share)
        chart.line(_LEFT, y, _LEFT + _WIDTH, y, opacity=0.4)
        chart.text(_LEFT - 6, y + 4, size(share * ceiling), "end")
    floor = np.zeros(len(heights), dtype=int)
    known_layers = np.flatnonzero(~np.isnan(layers).all(axis=0))
    for layer in known_layers:
        boxes = [
            (_LEFT + _STEP * start, _TOP + _HEIGHT - high, _STEP * length, high - low)
            for (low, high), start, length in equal_runs(zip(floor, heights[:, layer], strict=True))
            if high > low
        ]
        chart.boxes(boxes, _FILLS[layer])
        floor = heights[:, layer]
    chart.legend(_LEFT, 13, [(track.source.labels[layer], _FILLS[layer]) for layer in known_layers])
    _draw_time_axis(chart, recording, span)
    yield chart.picture(f"The memory of {track.source.title} over time")


def _draw_time_axis(chart: Chart, recording: Recording, span: float) -> None:
    y, drawn_to, labelled_to, boxes = _TOP + _HEIGHT, -2.0, 0.0, []
    for mark in recording.marks:
        start, end = (
            _LEFT + _WIDTH * min((moment - recording.began) / span, 1)
            for moment in (mark.start, mark.end or recording.sampled)
        )
        if end - drawn_to >= 2:
            drawn_to = max(end, start + 1)
            boxes.append((round(start), y + 3, round(max(end - start - 1, 1)), 4))
        if labelled_to <= start <= _LEFT + _WIDTH - 30:
            chart.text(start, y + 19, label := f"In[{mark.number}]")
            labelled_to = start + LETTER_WIDTH * len(label) + 4
    chart.boxes(boxes)
    chart.text(_LEFT, y + 34, f"{datetime.fromtimestamp(recording.began):%H:%M:%S}")
    chart.text(_LEFT + _WIDTH, y + 34, f"{datetime.fromtimestamp(recording.sampled):%H:%M:%S}", "end")
