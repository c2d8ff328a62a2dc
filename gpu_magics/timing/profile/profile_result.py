"""The result of a profile."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpu_magics.cuda.error import CudaError
from gpu_magics.display.blocks import Block, Headline, Note
from gpu_magics.display.line_table import LineRow, line_table
from gpu_magics.display.units import counted, duration, size
from gpu_magics.errors import Unavailable
from gpu_magics.host.notebook import Place
from gpu_magics.timing import spans
from gpu_magics.timing.measure.stopwatch import Lap
from gpu_magics.timing.profile import chrome_trace, profile_tables
from gpu_magics.timing.profile.by_line import ProfiledRun
from gpu_magics.timing.profile.kernel_blocks import kernel_blocks, overstated_names
from gpu_magics.timing.profile.timeline import timeline
from gpu_magics.timing.profile.verdict import Verdict, find_verdict
from gpu_magics.timing.result import Options, Result

_MOST_OVERHEAD = 0.05  # as a share of the run
_FORMATS: dict[str, Callable[[Any], str]] = {
    "busy": duration,
    "launches": "{:,}".format,
    "syncs": "{:,}".format,
    "copied": size,
    "host": duration,
}


class RunFacts(NamedTuple):
    """What the profiler knows of a run besides its work."""

    traced: bool = True
    complete: bool = True  # no record is missing
    warnings: Sequence[str] = ()
    line_count: int = 0
    empty_local_totals: Mapping[int, int] = {}
    failed_launch: CudaError | None = None


@dataclass(repr=False, eq=False)
class Profile(Result):
    """Where one run's time went, in seconds. Without a trace `busy` and `verdict` are None; `notes` says why.

    `lines`: line, source, busy, launches, syncs, copied (bytes), host, cell, file.
    `kernels`: name, calls, total, mean, grid, block, registers, shared (bytes), occupancy (theoretical),
    shapes, signature, spills (bytes a thread), waves, trace_error (the most that tracing added to `total`).
    `verdict`: `.kind`, `.line`, and as a string the whole sentence. It is None if the run cannot support one.
    """

    lines: pd.DataFrame = field(default_factory=pd.DataFrame)
    kernels: pd.DataFrame = field(default_factory=pd.DataFrame)
    verdict: Verdict | None = None
    _run: ProfiledRun | None = None
    _headline = ""  # in place of a verdict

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
        self, options: Options, lap: Lap, run: ProfiledRun, facts: RunFacts, file: Path | None
    ) -> None:
        self._run, warnings, traced = run, list(facts.warnings), facts.traced
        self.lines = profile_tables.lines_frame(run, traced=traced)
        self.kernels = profile_tables.kernels_frame(run, facts.empty_local_totals)
        if traced:
            self.busy = spans.covered(run.work)
            lap = lap._replace(elapsed=lap.elapsed and max(lap.elapsed, self.busy))
            length = lap.elapsed or lap.wall or lap.host
            if facts.failed_launch:
                self._headline, options = (
                    "A launch failed, so these times leave out its work.",
                    options._replace(amounts={}, baseline=None),
                )
                self._notes.append(Note(str(facts.failed_launch), "bad"))
            elif run.overhead > _MOST_OVERHEAD * length:
                taken = duration(run.overhead)
                warnings.append(f"Other magics took {taken} of this run; profile it alone for a verdict.")
            elif facts.complete:
                found = find_verdict(run, length, facts.line_count, overstated=overstated_names(self.kernels))
                self.verdict, self._headline = (None, found) if isinstance(found, str) else (found, "")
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
        if self.verdict or self._headline:
            yield Headline(f"{self._title()}{self.verdict or self._headline}")
            yield Note(f"Under the trace: {', '.join([*times, *self._totals()])}.")
        else:
            yield Headline(self._title() + ", ".join(times))
        yield from self._note_blocks()
        yield from self._line_table()
        if len(self._run.work):
            yield timeline(self._run)
        if len(self.kernels):
            yield from kernel_blocks(self.kernels)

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
