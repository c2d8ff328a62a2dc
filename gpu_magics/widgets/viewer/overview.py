"""The top part of a view: the array's shape, dtype, device, statistics and its histogram."""

from collections.abc import Hashable, Iterator, Mapping
from math import prod
from typing import NamedTuple

from gpu_magics import libraries
from gpu_magics.arrays.reading.dense import Dense, DeviceDense
from gpu_magics.arrays.statistics import reductions
from gpu_magics.arrays.statistics.describe import present_values
from gpu_magics.arrays.statistics.summary import Summary
from gpu_magics.cuda.presence import why_no_gpu
from gpu_magics.display import units
from gpu_magics.display.blocks import Block, Headline, Note
from gpu_magics.display.table import Column, Table
from gpu_magics.widgets.viewer.pictures import HeatPicture, HistogramPicture, rounded
from gpu_magics.widgets.viewer.sheet import Cursor, Index, Sheet

MOST_SUMMARIES = 32  # of a record's columns
_FIGURES = [
    Column(title, "number") for title in ("count", "NaN", "inf", "zeros", "min", "max", "mean", "std")
]


class Overview(NamedTuple):
    blocks: list[Block]
    histogram: HistogramPicture | None
    summary: Summary | None  # of a plain array of numbers
    first_nan: Index | None
    first_inf: Index | None


def overview(name: str, x: object, sheet: Sheet) -> Overview:
    array, summary, histogram = sheet.array, None, None
    if array is None:
        summaries, statistics = _summarize_records(sheet)
    elif reductions.is_numeric(array) and array.size:
        summary = reductions.summarise(array)
        summaries, statistics = [summary], [Table(_FIGURES, [_figures(summary)])]
        if array.dtype.kind == "c":
            statistics.append(Note("The statistics and pictures are of the magnitudes."))
        if array.size > 1 and (counts := reductions.histogram(array, summary)):
            histogram = HistogramPicture(counts, summary.min or 0, summary.max or 0)
    else:
        summaries, statistics = [], []

    nan, inf = sum(each.nan for each in summaries), sum(each.inf for each in summaries)
    first_nan = sheet.first_bad(nan=True, inf=False) if nan else None
    first_inf = sheet.first_bad(nan=False, inf=True) if inf else None
    warnings = [
        f"{count:,} {kind}" + (f", {'first at' if count > 1 else 'at'} {list(first)}." if first else ".")
        for count, kind, first in ((nan, "NaN", first_nan), (inf, "inf", first_inf))
        if count
    ]
    what, where = _what_and_where(x, sheet)
    headline = Headline(" ".join([f"{name}: {what}.", *warnings]), where, "warning" if warnings else "plain")
    return Overview([headline, *statistics], histogram, summary, first_nan, first_inf)


def heat_picture(sheet: Sheet, cursor: Cursor, summary: Summary | None) -> HeatPicture | None:
    if summary is None or len(cursor.axes) < 2 or summary.size < 2:
        return None
    key = ", ".join(":" if axis in cursor.axes else str(i) for axis, i in enumerate(cursor.position))
    name = f"[{key}].T" if cursor.axes[0] > cursor.axes[1] else f"[{key}]"
    heat_map = reductions.heat_map(sheet.plane(cursor), summary)
    return HeatPicture(heat_map, "Values" if name == "[:, :]" else f"Values of {name}")


def _what_and_where(x: object, sheet: Sheet) -> tuple[str, str]:
    library = libraries.library_of(type(x))
    facts = library.facts(x) if library else None
    arrays = [sheet.array] if sheet.array else list(sheet.columns.values())
    devices = {array.buffer.device for array in arrays if isinstance(array, DeviceDense)}
    devices = devices or {
        each.device for each in (facts.allocations if facts else ()) if each.device is not None
    }
    place = f"GPU {', '.join(map(str, sorted(devices)))}" if devices else "the host"
    where = f"{library.name}, on {place}." if library else f"On {place}."
    if not devices and (reason := why_no_gpu()):
        where += f" {reason}"
    if sheet.array is not None:
        dtype = facts.dtype if facts else sheet.array.dtype
        return f"{_dimensions(sheet.shape)} {dtype}" if sheet.shape else f"one {dtype}", where
    if facts and facts.dtype and sheet.frame is not None and "value" in sheet.columns and sheet.shape[1] > 1:
        entries = units.counted(sheet.shape[0], "entry", "entries")
        return f"sparse {_dimensions(facts.shape)} {facts.dtype}, {entries}", where
    rows = f"{_dimensions(sheet.shape[:-1])} {'record' if prod(sheet.shape[:-1]) == 1 else 'records'}"
    return f"{rows} of {units.counted(sheet.shape[-1], 'field')}", where


def _dimensions(shape: tuple[int, ...]) -> str:
    return " × ".join(f"{length:,}" for length in shape)


def _summarize_records(sheet: Sheet) -> tuple[list[Summary], list[Block]]:
    columns: Mapping[Hashable, Dense] = sheet.columns
    if sheet.frame is not None:
        columns = {name: present_values(column) for name, column in sheet.frame.items()}
    numeric = {name: column for name, column in columns.items() if reductions.is_numeric(column)}
    summaries = [reductions.summarise(column) for column in numeric.values()]
    return summaries, list(_record_statistics(numeric, summaries)) if prod(sheet.shape[:-1]) > 1 else []


def _record_statistics(columns: Mapping[Hashable, Dense], summaries: list[Summary]) -> Iterator[Block]:
    dtypes = (f"|{each.dtype}|" if each.dtype.kind == "c" else str(each.dtype) for each in columns.values())
    shown = zip(columns, dtypes, summaries[:MOST_SUMMARIES], strict=False)
    rows = [[str(name), dtype, *_figures(summary)] for name, dtype, summary in shown]
    if rows:
        yield Table([Column("field", "code"), Column("dtype"), *_FIGURES], rows)
    if len(columns) > MOST_SUMMARIES:
        yield Note(f"`describe` gives the other {len(columns) - MOST_SUMMARIES:,} fields too.")


def _figures(summary: Summary) -> list[str]:
    counts = [f"{count:,}" for count in summary[:4]]
    low, high, mean, std = summary[4:]
    if low is None or high is None or mean is None or std is None:
        return [*counts, *["none"] * 4]
    return [*counts, rounded(low, high), rounded(high, low), rounded(mean, low), rounded(std)]
