"""The result of a profile, and how it looks."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from gpu_magics.display.blocks import Block, Folded, Headline, Note
from gpu_magics.display.table import Column, Table
from gpu_magics.display.units import counted, duration, percent, size
from gpu_magics.errors import Unavailable
from gpu_magics.host.notebook import Place
from gpu_magics.timing.profile import chrome_trace, profile_tables
from gpu_magics.timing.profile.attribution import Attributed
from gpu_magics.timing.profile.timeline import timeline
from gpu_magics.timing.profile.verdict import Verdict, origin
from gpu_magics.timing.result import Result

_MOST_LINES, _MOST_KERNELS = 60, 20
_LONGEST_SOURCE = 110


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
    _run: Attributed | None = None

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
        yield from self._remarks()
        by_host = not self.busy or (self.verdict and self.verdict.kind not in ("GPU-bound", "copy-bound"))
        yield from _line_blocks(self.lines, traced=self.busy is not None, shade="host" if by_host else "busy")
        if len(self._run.work):
            yield timeline(self._run)
        if len(self.kernels):
            title = counted(len(self.kernels), "kernel")
            if len(self.kernels) > _MOST_KERNELS:
                title = f"The {_MOST_KERNELS} costliest of {title}; `.kernels` has them all"
            yield Folded(title, [_kernel_table(self.kernels)], open=len(self.kernels) <= 5)

    def _totals(self) -> list[str]:
        launches, syncs, copied = (
            int(self.lines[column].sum()) for column in ("launches", "syncs", "copied")
        )
        totals = [counted(launches, "launch", "launches"), counted(syncs, "sync")]
        return [*totals, f"{size(copied)} copied"] if copied else totals


def _line_blocks(lines: pd.DataFrame, *, traced: bool, shade: str) -> Iterator[Block]:
    if not len(lines):
        return
    cost = lines[["busy", "host"] if traced else ["host"]].max(axis="columns").astype(float)
    kept = cost.nlargest(_MOST_LINES).index.sort_values()
    shaded = lines[shade]
    formats: dict[str, Any] = {
        "busy": duration,
        "launches": "{:,}".format,
        "syncs": "{:,}".format,
        "copied": size,
    }
    formats = {name: show for name, show in formats.items() if traced and lines[name].any()} | {
        "host": duration
    }
    rows, heat, file = [], [], lines["file"].iloc[0]
    for row, weight in zip(lines.loc[kept].to_dict("records"), shaded[kept], strict=True):
        if row["file"] != file and (file := row["file"]):
            cell = None if pd.isna(row["cell"]) else row["cell"]
            rows.append([*[""] * (len(formats) + 1), f"# {origin(Place(file, 0, cell, ''))}"])
            heat.append(0.0)
        figures = [show(row[name]) if row[name] else "" for name, show in formats.items()]
        rows.append([*figures, str(row["line"] or ""), _clipped(row["source"].expandtabs(4))])
        heat.append(float(weight / (shaded.max() or 1)))
    columns = [Column(name, "number") for name in (*formats, "line")]
    yield Table([*columns, Column("source", "code")], rows, heat)
    if len(kept) < len(lines):
        yield Note(f"These are the {len(kept)} costliest of {len(lines):,} lines; `.lines` has them all.")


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
            kernel["name"],  # last, where a long one pushes no figure out of sight
        ]
        for kernel in kernels.head(_MOST_KERNELS).to_dict("records")
    ]
    return Table([*(Column(title, "number") for title in titles), Column("kernel", "code")], rows)


def _shape(sizes: tuple[int, ...]) -> str:
    while len(sizes) > 1 and sizes[-1] == 1:
        sizes = sizes[:-1]
    return "×".join(map(str, sizes))


def _clipped(source: str) -> str:
    return source if len(source) <= _LONGEST_SOURCE else f"{source[: _LONGEST_SOURCE - 1]}…"
