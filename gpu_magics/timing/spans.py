"""Arithmetic on spans of time, in whole nanoseconds, for a million of them at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_magics.cuda.cupti.records import Records, Rows
from gpu_magics.cuda.cupti.trace import MOST_EVENTS
from gpu_magics.display.units import counted

Integers = NDArray[Any]


def merged(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """The separate spans that these cover. `starts` must be in order."""
    if not len(starts):
        return starts, ends
    reach = np.maximum.accumulate(ends)
    breaks = np.flatnonzero(starts[1:] > reach[:-1])
    return starts[np.r_[0, breaks + 1]], reach[np.r_[breaks, -1]]


def covered(rows: Rows, chosen: NDArray[np.bool_] | slice = slice(None)) -> float:
    """Seconds in which at least one of the chosen rows was running."""
    starts, ends = merged(rows["start"][chosen], rows["end"][chosen])
    return int((ends - starts).sum()) / 1e9


def covered_by_group(rows: Rows, groups: Integers, count: int) -> NDArray[np.float64]:
    """`covered` for each group from 0 to `count`, by laying the groups end to end on one time axis."""
    if not len(rows):
        return np.zeros(count)
    origin = rows["start"][0]
    width = rows["end"].max() - origin + 1
    order = np.argsort(groups, kind="stable")
    shift = groups[order].astype("i8") * width - origin
    starts, ends = merged(rows["start"][order] + shift, rows["end"][order] + shift)
    return np.bincount(starts // width, ends - starts, count) / 1e9


def finished(records: Records) -> Records:
    """Without the work that CUPTI could not stamp, which counts as dropped."""
    stamped = (records.work["start"] > 0) & (records.work["end"] >= records.work["start"])
    lost = len(stamped) - int(stamped.sum())
    return records._replace(work=records.work[stamped], dropped=records.dropped + lost) if lost else records


def why_incomplete(records: Records, full: bool, *, waited_after: int | None) -> str | None:
    """A sentence, if the trace has a gap. Our own last wait is a call that a whole trace has recorded."""
    if full:
        return f"Recording stopped at its limit of {MOST_EVENTS:,} kernels and copies."
    if records.dropped:
        return f"CUPTI dropped {counted(records.dropped, 'record')}."
    if waited_after is not None and not (records.calls["start"] >= waited_after).any():
        return "Another profiler started meanwhile, and took the trace over."
    return None


def middles(calls: Rows) -> Integers:
    """When each call was made. Its middle is safest from the error between two clocks."""
    times: Integers = calls["start"] + (calls["end"] - calls["start"]) // 2
    return times


def issue_times(records: Records) -> tuple[Integers, NDArray[np.bool_]]:
    """When the host asked for each piece of work, and whether that is known. If not, when the work began."""
    work, calls = records.work, records.calls
    if not len(calls):
        return work["start"].copy(), np.zeros(len(work), bool)
    order = np.argsort(calls["correlation"], kind="stable")
    ids = calls["correlation"][order]
    found = np.searchsorted(ids, work["correlation"]).clip(max=len(ids) - 1)
    known = ids[found] == work["correlation"]
    return np.where(known, middles(calls)[order[found]], work["start"]), known


def span_index(edges: Integers | list[int], times: Integers) -> Integers:
    """Which span each time falls in, or -1. `edges` holds the spans' starts and ends in turn."""
    passed = np.searchsorted(np.asarray(edges, "i8"), times, "right")
    return np.where(passed % 2, passed // 2, -1)
