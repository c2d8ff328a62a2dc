"""Estimates how long a profiled run would have taken without the trace.

The trace slows the host at every CUDA call, and hardly slows the GPU. So we replay the run with a faster
host: each launch comes earlier, the GPU runs its work in order, and each sync waits for the GPU.
"""

import sys
from typing import NamedTuple

import numpy as np

from gpu_magics.timing.profile.by_line import ProfiledRun


class _Cost(NamedTuple):
    """What the trace adds to the host's time. Times are nanoseconds."""

    share: float  # of the time between launches that follow each other closely
    per_call: float  # the most for each CUDA call, recorded or not
    per_line: float


# The ranges hold what we measured on real programs. `python -m benchmarks claims.verdicts` checks them.
_LEAST = _Cost(0.20, 800, 100)
_MOST_WITH_MONITORING = _Cost(0.38, 2200, 1500)
# Python 3.11 follows lines by slowing every Python call.
_MOST = _MOST_WITH_MONITORING if sys.version_info >= (3, 12) else _Cost(0.55, 4000, 3000)
_CLOSE = 400_000  # beyond this, the time between two launches is the program's own work
_BETWEEN_KERNELS = 1000  # a busy GPU takes about this long to start the next kernel


def untraced_length(run: ProfiledRun, length: float, line_count: int) -> tuple[float, float]:
    """Return the shortest and the longest time, in seconds, for a run that took `length` under the trace."""
    if not len(run.work):
        return length, length
    replay = _Replay(run)
    traced = replay.length(_Cost(0.0, 0, 0), 0)
    shortest, longest = (length - traced + replay.length(cost, line_count) for cost in (_MOST, _LEAST))
    return shortest, longest


class _Replay:
    """The run as steps of the host. Each is a launch, or a sync that leaves the GPU idle."""

    def __init__(self, run: ProfiledRun) -> None:
        work, waits = run.work, run.waits
        # Work that overlaps earlier work counts only for the time that it adds.
        ends = np.maximum.accumulate(work["end"])
        adds = ends - np.maximum(work["start"], np.r_[work["start"][0], ends[:-1]])
        order = np.argsort(run.queued, kind="stable")
        queued = run.queued[order]
        finished = np.r_[0, np.maximum.accumulate(work["end"][order])]
        syncs = waits[finished[np.searchsorted(queued, waits["end"])] <= waits["end"]]
        # A copy to the host is queued in the middle of the call that waits for it.
        inside = np.searchsorted(syncs["start"], queued, "right") - 1
        starts, stops = np.r_[syncs["start"], 0][inside], np.r_[syncs["end"], 0][inside]
        queued = np.where(queued <= stops, starts, queued)

        begins = np.r_[queued, syncs["start"], run.ended]
        steps = np.argsort(begins, kind="stable")
        leaves = np.maximum.accumulate(np.r_[queued, syncs["end"], run.ended][steps])
        self._host = (begins[steps] - np.r_[run.began, leaves[:-1]]).clip(min=0)  # the time before each step
        self._gpu = np.r_[adds[order] + _BETWEEN_KERNELS, np.zeros(len(syncs) + 1)][steps]
        self._firsts = np.r_[0, np.flatnonzero(steps >= len(work))[:-1] + 1]  # the steps that follow a sync
        self._calls = int(np.ptp(work["correlation"])) + 1  # CUPTI numbers every call

    def length(self, cost: _Cost, line_count: int) -> float:
        saved = cost.share * self._host.clip(max=_CLOSE)
        saved *= min(1, cost.per_call * self._calls / max(saved.sum(), 1))
        host = self._host - saved
        host *= max(1 - cost.per_line * line_count / max(host.sum(), 1), 0)
        # Between two syncs, the GPU ends when some launch and all the work after it have run with no gap.
        lead = np.cumsum(host) - np.cumsum(self._gpu) + self._gpu
        at_sync = np.r_[0, lead[self._firsts[1:] - 1]]
        return float((np.maximum.reduceat(lead, self._firsts) - at_sync).sum() + self._gpu.sum()) / 1e9
