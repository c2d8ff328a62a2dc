"""Builds a profile's DataFrames."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpu_magics.cuda.cupti.records import COPY, FILL, KERNEL
from gpu_magics.cuda.hardware import hardware
from gpu_magics.cuda.kernel_kinds import KINDS
from gpu_magics.cuda.kernel_names import demangled, readable
from gpu_magics.timing import short_blocks
from gpu_magics.timing.occupancy import filling
from gpu_magics.timing.profile.by_line import ProfiledRun, is_stacked_magic
from gpu_magics.timing.spans import Integers
from gpu_magics.timing.spills import spills_of

EVENT_KINDS = {KERNEL: "kernel", COPY: "copy", FILL: "memset"}
_LAUNCH = ("name", "device", "grid", "block", "registers", "shared", "carveout", "local_total")
_KERNEL_COLUMNS = (
    *("name", "calls", "total", "mean", "grid", "block"),
    *("registers", "shared", "occupancy", "shapes", "signature", "spills", "waves", "trace_error", "kind"),
)


def lines_frame(run: ProfiledRun, *, traced: bool) -> pd.DataFrame:
    """Make a row for each line, in source order and with the profiled cell first."""
    places, lines = run.places, run.lines
    has_work = (lines["busy"] > 0) | (lines["syncs"] > 0)
    files = {file: rank for rank, file in enumerate(dict.fromkeys(place.file for place in places[1:]))}
    shown = [
        index
        for index, place in enumerate(places)
        if has_work[index] or (place.line and not is_stacked_magic(place))
    ]
    shown.sort(key=lambda index: (files.get(places[index].file, len(files)), places[index].line))

    lines, places = lines[shown], [places[index] for index in shown]

    def measured(figure: str) -> Any:
        nullable: Any = lines[figure].dtype.name.capitalize()
        return lines[figure] if traced else pd.array([None] * len(shown), nullable)

    return pd.DataFrame(
        {
            "line": np.array([place.line for place in places], "i8"),
            "source": [place.source for place in places],
            **{figure: measured(figure) for figure in ("busy", "launches", "syncs", "copied")},
            "host": lines["host"],
            "cell": pd.array([place.cell for place in places], "Int64"),
            "file": [place.file for place in places],
            "busy_total": measured("busy_total"),
            "host_total": lines["host_total"],
        }
    )


def kernels_frame(run: ProfiledRun, kinds: Integers, empty_local_totals: Mapping[int, int]) -> pd.DataFrame:
    """Make a row for each kernel, the costliest first, with its costliest launch shape.

    `kinds` is from `kinds_of_work`. `empty_local_totals` has the `local_total` of a kernel that needs no
    local memory, by device.
    """
    work = run.work
    kernels = np.flatnonzero(work["kind"] == KERNEL)
    shapes = np.zeros(len(kernels), "i8")  # a number for each combination of build and shape
    # CUPTI 12 gives all builds of a kernel one entry in the names, so their resources must tell them apart.
    builds = work["name"], work["registers"], work["local_total"] // 1024
    for column in *builds, *work["grid"].T, *work["block"].T, work["shared"]:
        values = column[kernels]
        if len(values) and values.min() != values.max():
            shapes = pd.factorize(shapes << 31 | values)[0]
    calls, totals = np.bincount(shapes), np.bincount(shapes, (work["end"] - work["start"])[kernels]) / 1e9
    examples = np.empty(len(calls), "i8")
    examples[shapes] = kernels
    variants: defaultdict[tuple[int, int, int], list[tuple[float, int, Any]]] = defaultdict(list)
    launches = zip(
        *(work[field][examples].tolist() for field in _LAUNCH), kinds[examples].tolist(), strict=True
    )
    for total, count, values in zip(totals.tolist(), calls.tolist(), launches, strict=True):
        launch = dict(zip((*_LAUNCH, "kind"), values, strict=True))
        variants[launch["name"], launch["registers"], launch["local_total"]].append((total, count, launch))
    rows = [
        _kernel_row(run.names[key[0]], each, empty_local_totals) for key, each in sorted(variants.items())
    ]
    rows.sort(key=lambda row: -row[2])
    columns: dict[str, Any] = {title: [row[n] for row in rows] for n, title in enumerate(_KERNEL_COLUMNS)}
    return pd.DataFrame(columns | {"spills": pd.array(columns["spills"], "Int64")})


def _kernel_row(
    mangled: str, variants: list[tuple[float, int, Any]], empty_local_totals: Mapping[int, int]
) -> tuple[Any, ...]:
    """`variants` has the seconds, the number of launches and one example of each launch shape."""
    total, count = sum(each[0] for each in variants), sum(each[1] for each in variants)
    launch = max(variants, key=lambda each: each[0])[2]
    filled, waves = filling(hardware(launch["device"]), launch)
    spills = spills_of(launch, empty_local_totals)
    added = sum(
        calls * short_blocks.most_added(example, seconds / calls) for seconds, calls, example in variants
    )
    resources = tuple(launch["grid"]), tuple(launch["block"]), launch["registers"], launch["shared"], filled
    details = len(variants), demangled(mangled), spills, waves, added, KINDS[launch["kind"]]
    return readable(mangled), count, total, total / count, *resources, *details


def events_frame(run: ProfiledRun) -> pd.DataFrame:
    """Make a row for each kernel, copy and memset. `start` is in seconds from the start of the block."""
    work = run.work
    return pd.DataFrame(
        {
            "kind": _categorical(
                [EVENT_KINDS.get(kind, "kernel") for kind in range(KERNEL + 1)], work["kind"]
            ),
            "name": _categorical([readable(name) for name in run.names], work["name"]),
            "start": (work["start"] - run.began) / 1e9,
            "duration": (work["end"] - work["start"]) / 1e9,
            "device": work["device"].astype("i4"),
            "stream": work["stream"].astype("i8"),
            "bytes": work["bytes"].copy(),
            "line": np.array([place.line for place in run.places], "i4")[run.work_places],
            "cell": pd.array([place.cell for place in run.places], dtype="Int32")[run.work_places],
        },
        copy=False,
    )


def _categorical(labels: list[str], indexes: Any) -> Any:
    return pd.Categorical(labels).take(indexes.astype("i4")).remove_unused_categories()
