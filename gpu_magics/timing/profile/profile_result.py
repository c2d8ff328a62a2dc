"""The result of a profile."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpu_magics.display.blocks import Block, Folded, Headline, Note
from gpu_magics.display.line_table import LineRow, line_table
from gpu_magics.display.table import Column, Table
from gpu_magics.display.units import counted, duration, percent, size
from gpu_magics.errors import Unavailable
from gpu_magics.host.notebook import Place
from gpu_magics.timing import spans
from gpu_magics.timing.measure.stopwatch import Lap
from gpu_magics.timing.profile import chrome_trace, profile_tables
from gpu_magics.timing.profile.by_line import ProfiledRun
from gpu_magics.timing.profile.timeline import timeline
from gpu_magics.timing.profile.verdict import Verdict, find_verdict
from gpu_magics.timing.result import Options, Result

_MOST_KERNELS = 20
_MOST_OVERHEAD = 0.05  # as a share of the run
_FORMATS: dict[str, Callable[[Any], str]] = {
    "busy": duration,
    "launches": "{:,}".format,
    "syncs": "{:,}".format,
    "copied": size,
    "host": duration,
}


@dataclass(repr=False, eq=False)
class Profile(Result):
    """Where one run's time went, in seconds. Without a trace `busy` and `verdict` are None; `notes` says why.

    `lines`: line, source, busy, launches, syncs, copied (bytes), host, cell, file.
    `kernels`: name, calls, total, mean, grid, block, registers, shared (bytes), occupancy, shapes, signature.
    `verdict`: `.kind`, `.line`, and as a string the whole sentence.
    """

    lines: pd.DataFrame = field(default_factory=pd.DataFrame)
    kernels: pd.DataFrame = field(default_factory=pd.DataFrame)
    verdict: Verdict | None = None
    _run: ProfiledRun | None = None

    @cached_property
    def _events(self) -> pd.DataFrame:
        assert self._run is not None
        return profile_tables.events_frame(self._run)

    @property
    def events(self) -> pd.DataFrame:
        """Every kernel, copy and memset: kind, name, start, duration, device, stream, bytes, line, cell."""
        return pd.DataFrame() if self._run is None else self._events

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a Chrome trace, which ui.perfetto.dev opens, and return its path."""
        file = chrome_trace.writable_path(path)
        if self._run is None or self.busy is None:
            raise Unavailable(f"there is no trace to save. {' '.join(self.notes)}".strip())
        chrome_trace.write(self._run, file)
        return file

    def _fill_from_run(
        self,
        options: Options,
        lap: Lap,
        run: ProfiledRun,
        warnings: list[str],
        file: Path | None,
        *,
        traced: bool,
        complete: bool,
    ) -> None:
        self._run = run
        self.lines = profile_tables.lines_frame(run, traced=traced)
        self.kernels = profile_tables.kernels_frame(run)
        if traced:
            self.busy, length = spans.covered(run.work), lap.elapsed or lap.wall or lap.host
            if run.overhead > _MOST_OVERHEAD * length:
                taken = duration(run.overhead)
                warnings.append(f"Other magics took {taken} of this run; profile it alone for a verdict.")
            elif complete:
                self.verdict = find_verdict(run, length)
        self._fill(options, lap, warnings, np.unique(run.work["device"]).tolist())
        if file and traced:
            try:
                self._notes.append(Note(f"Saved `{self.save(file)}`; open it at ui.perfetto.dev."))
            except (OSError, ValueError) as error:
                self._warn(f"The trace was not saved: {error}")

    def _blocks(self) -> Iterator[Block]:
        if self._run is None:
            yield Note(f"{self._title()}not profiled: the block has not run to its end.")
            return
        times = self._times("busy", "elapsed" if self.elapsed is not None else "wall") or self._times("host")
        if self.verdict:
            yield Headline(f"{self._title()}{self.verdict}")
            yield Note(", ".join([*times, *self._totals()]) + ".")
        else:
            yield Headline(self._title() + ", ".join(times))
        yield from self._note_blocks()
        yield from self._line_table()
        if len(self._run.work):
            yield timeline(self._run)
        if len(self.kernels):
            title = counted(len(self.kernels), "kernel")
            if len(self.kernels) > _MOST_KERNELS:
                title = f"The {_MOST_KERNELS} costliest of {title}; `.kernels` has them all"
            yield Folded(title, [_kernel_table(self.kernels)], open=len(self.kernels) <= 5)

    def _totals(self) -> list[str]:
        launches, syncs, copied = self.lines[["launches", "syncs", "copied"]].sum().tolist()
        totals = [counted(launches, "launch", "launches"), counted(syncs, "sync")]
        return [*totals, f"{size(copied)} copied"] if copied else totals

    def _line_table(self) -> Iterator[Block]:
        titles = [title for title in _FORMATS if title == "host" or self.lines[title].any()]
        by_host = not self.busy or (self.verdict and self.verdict.kind not in ("GPU-bound", "copy-bound"))
        rows = [
            LineRow(
                Place(row["file"], 0, row["cell"], "").origin,
                row["line"],
                row["source"],
                {title: _FORMATS[title](row[title]) for title in titles if row[title]},
                heat=row["host" if by_host else "busy"],
                importance=max(row["host"], row["busy"] or 0),
            )
            for row in self.lines.to_dict("records")  # it turns <NA> into None
        ]
        return line_table(titles, rows)


def _kernel_table(kernels: pd.DataFrame) -> Table:
    titles = ("total", "calls", "mean", "grid", "block", "registers", "shared", "occupancy")
    rows = [
        [
            duration(kernel["total"]),
            f"{kernel['calls']:,}",
            duration(kernel["mean"]),
            _shape(kernel["grid"]) + (f" (+{kernel['shapes'] - 1:,} more)" if kernel["shapes"] > 1 else ""),
            _shape(kernel["block"]),
            str(kernel["registers"]),
            size(kernel["shared"]),
            percent(kernel["occupancy"]),
            kernel["name"],  # last, so that a long name hides no figure
        ]
        for kernel in kernels.head(_MOST_KERNELS).to_dict("records")
    ]
    return Table([*(Column(title, "number") for title in titles), Column("kernel", "code")], rows)


def _shape(sizes: tuple[int, ...]) -> str:
    while len(sizes) > 1 and sizes[-1] == 1:
        sizes = sizes[:-1]
    return "×".join(map(str, sizes))
