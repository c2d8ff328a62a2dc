"""Reads a trace's records: whether they are complete, and when the host queued each piece of work."""

import numpy as np

from gpu_magics.cuda.cupti.records import Records, Rows
from gpu_magics.cuda.cupti.trace import MOST_EVENTS, Trace
from gpu_magics.display.units import counted
from gpu_magics.timing.spans import Integers


def read_records(trace: Trace, waited_after: int | None, *, force: bool = False) -> tuple[Records, str]:
    """Return the records of finished work, and the reason if some are missing.

    We waited for the GPU after the time `waited_after`, so a complete trace has a call that late.
    """
    records = trace.drain(force=force)
    finished = (records.work["start"] > 0) & (records.work["end"] >= records.work["start"])
    if unfinished := int((~finished).sum()):
        records = records._replace(work=records.work[finished])
    if trace.full:
        return records, f"Recording stopped at its limit of {MOST_EVENTS:,} kernels and copies."
    if dropped := records.dropped + unfinished:
        return records, f"CUPTI dropped {counted(dropped, 'record')}."
    if waited_after is not None and not (records.calls["start"] >= waited_after).any():
        return records, "Another profiler started during the run, and took over the trace."
    return records, ""


def call_times(calls: Rows) -> Integers:
    """Return the middle of each call. Unlike its start, that is safe from a small error between clocks."""
    times: Integers = calls["start"] + (calls["end"] - calls["start"]) // 2
    return times


def queue_times(records: Records) -> tuple[Integers, Integers]:
    """Return when the host queued each piece of work, and whether that is known. If not, use its start."""
    work, calls = records.work, records.calls
    if not len(calls):
        return work["start"].copy(), np.zeros(len(work), bool)
    order = np.argsort(calls["correlation"], kind="stable")
    ids = calls["correlation"][order]
    found = np.searchsorted(ids, work["correlation"]).clip(max=len(ids) - 1)
    known = ids[found] == work["correlation"]
    return np.where(known, call_times(calls)[order[found]], work["start"]), known
