"""Gives each kernel, copy and sync to the line that was running when the host asked for it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpu_magics.cuda.cupti.records import COPY, KERNEL, TO_HOST, Records, Rows
from gpu_magics.host.notebook import Place
from gpu_magics.timing import spans
from gpu_magics.timing.profile.line_log import Moves
from gpu_magics.timing.spans import Integers

_SYNC = re.compile(r".*Synchronize")
_STACKED_MAGIC = re.compile(r"(await )?get_ipython\(\)\.run_cell_magic\('(cudatime|cudacheck|gpumem)'")
_BLOCKING_COPY = re.compile(r"cu(da)?Memcpy(?!.*Async)")

LINE = np.dtype(
    [("host", "f8"), ("busy", "f8"), ("launches", "i8"), ("syncs", "i8"), ("waited", "f8"), ("copied", "i8")]
)


class Attributed(NamedTuple):
    """The user's part of a trace. Times are nanoseconds, and the block ran from `began` to `ended`."""

    work: Rows
    work_places: Integers
    issued: Integers  # when the host asked for each
    names: list[str]
    waits: Rows  # the calls in which the host stood waiting for the GPU
    places: list[Place]
    lines: Rows  # a LINE for each place
    began: int
    ended: int
    overhead: float  # seconds that other magics took for themselves


def is_stacked_magic(place: Place) -> bool:
    return bool(_STACKED_MAGIC.match(place.source))


def attribute(
    records: Records, moves: Moves, own_spans: list[int], functions: Mapping[int, str]
) -> Attributed:
    began, ended, count = int(moves.times[0]), int(moves.times[-1]), len(moves.places)
    stacked = np.array([is_stacked_magic(place) for place in moves.places])

    def is_users(times: Integers) -> Integers:
        ours = (spans.span_index(own_spans, times) >= 0) | stacked[moves.place_at(times)]
        return np.asarray((times >= began) & ~ours)

    issued, known = spans.issue_times(records)
    work = records.work
    if not (users := is_users(issued)).all():
        work, issued, known = work[users], issued[users], known[users]
    work_places = np.where(
        known, moves.place_at(issued), 0
    )  # the GPU runs behind, so its own time says nothing
    waits, is_sync = _waits(records.calls, work, functions)
    users = is_users(spans.middles(waits)) & (waits["start"] <= ended)
    waits, is_sync = waits[users], is_sync[users]
    wait_places = moves.place_at(spans.middles(waits))
    own = np.array(own_spans[: len(own_spans) // 2 * 2], "i8").reshape(-1, 2)
    own = own[(own[:, 0] >= began) & (own[:, 0] < ended)]

    lines = np.zeros(count, LINE)
    on_line = np.bincount(moves.where[:-1], np.diff(moves.times), count)
    on_line -= np.bincount(moves.place_at(own[:, 0]), own[:, 1] - own[:, 0], count)
    lines["host"] = on_line.clip(min=0) / 1e9
    lines["busy"] = spans.covered_by_group(work, work_places, count)
    lines["launches"] = np.bincount(work_places[work["kind"] == KERNEL], minlength=count)
    lines["syncs"] = np.bincount(wait_places[is_sync], minlength=count)
    lines["waited"] = spans.covered_by_group(waits, wait_places, count)
    copies = work["kind"] == COPY
    lines["copied"] = np.bincount(work_places[copies], work["bytes"][copies], count)
    overhead = float(np.diff(own).sum() / 1e9 + lines["host"][stacked].sum())
    names = list(records.names)
    return Attributed(work, work_places, issued, names, waits, moves.places, lines, began, ended, overhead)


def _waits(calls: Rows, work: Rows, functions: Mapping[int, str]) -> tuple[Rows, Integers]:
    """The calls that waited, and which of them count as a sync.

    A copy to the host is where the wait for earlier kernels often falls, even when it is called async. The
    libraries follow that kind with a sync, so only the blocking kind counts as one itself.
    """
    called = np.unique(calls["function"]).tolist()
    syncs, blocking = (
        [function for function in called if pattern.match(functions.get(function, ""))]
        for pattern in (_SYNC, _BLOCKING_COPY)
    )
    downloads = work["correlation"][(work["kind"] == COPY) & np.isin(work["direction"], TO_HOST)]
    waits = calls[np.isin(calls["function"], syncs) | np.isin(calls["correlation"], downloads)]
    # The driver's record of a runtime call shares its correlation id, and starts after it.
    waits = waits[np.sort(np.unique(waits["correlation"], return_index=True)[1])]
    return waits, np.isin(waits["function"], syncs + blocking)
