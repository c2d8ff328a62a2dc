"""Follows the memory that code takes from the driver directly, as C++ does with cudaMalloc."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import numpy as np

from gpu_magics.cuda.cupti.records import ALLOCATION, Rows
from gpu_magics.cuda.cupti.trace import Trace
from gpu_magics.errors import Unavailable
from gpu_magics.libraries.base import Pool
from gpu_magics.libraries.peaks import Level
from gpu_magics.sync.capture import is_capturing


class UnpooledMeter:
    """Counts from zero. The trace also has the pools' own calls, which their counters let us take out."""

    def __init__(self, cleanup: ExitStack) -> None:
        if is_capturing():  # CUPTI allocates when it starts, which would ruin the capture
            raise Unavailable("A CUDA graph is being captured.")
        self._trace = cleanup.enter_context(Trace({ALLOCATION}))
        self._in_use: Counter[int] = Counter()
        self._taken: Counter[int] | None = None
        self.why_incomplete = ""

    def read(self, pools: Sequence[Pool], returned: Mapping[int | None, int]) -> dict[int, Level]:
        """`returned` is what the pools on each device gave back to the driver since the last reading."""
        records, taken = self._trace.drain(), Counter[int]()
        if records.dropped or self._trace.full:
            self.why_incomplete = "The trace lost some calls of cudaMalloc."
        self.why_incomplete = self._trace.why_ended or self.why_incomplete
        for pool in pools:
            taken[pool.device] += 0 if pool.is_driver_pool else pool.taken
        earlier, self._taken = self._taken, taken
        blocks = records.blocks[: 0 if earlier is None or self.why_incomplete else None]
        levels = {device: Level(count, count, True) for device, count in self._in_use.items()}
        for device in np.unique(blocks["device"]).tolist():
            # The driver pool's counters already have every library's cudaMallocAsync.
            counted = any(pool.is_driver_pool and pool.device == device for pool in pools)
            chosen = blocks[(blocks["device"] == device) & ~(blocks["is_async"] & counted)]
            gave_back, start = returned.get(device, 0), self._in_use[device]
            change = without_pools(
                chosen, taken[device] - (earlier or Counter())[device] + gave_back, gave_back
            )
            if change.in_use or change.peak:
                self._in_use[device] += change.in_use
                levels[device] = change._replace(in_use=start + change.in_use, peak=start + change.peak)
        return levels


def without_pools(blocks: Rows, pools_took: int, pools_returned: int) -> Level:
    """Return the change and the peak of the blocks that are not a pool's. We know only the pools' totals."""
    sizes = blocks["bytes"]
    took, returned = (
        max(int(sizes[sizes > 0].sum()) - pools_took, 0),
        max(int(-sizes[sizes < 0].sum()) - pools_returned, 0),
    )
    if not (took and returned):
        return Level(took - returned, took, True)
    if not (pools_took or pools_returned):
        return Level(took - returned, int(sizes.cumsum().max(initial=0)), True)
    last_events = len(blocks) - 1 - np.unique(blocks["address"][::-1], return_index=True)[1]
    kept = np.isin(np.arange(len(blocks)), last_events) & (sizes > 0)
    if not pools_returned:  # so the pools' blocks are among those that were kept
        others_kept = max(int(sizes[kept].sum()) - pools_took, 0)
        peak = int(sizes[~kept].cumsum().max(initial=0)) + others_kept
        return Level(took - returned, min(peak, took), True, bound=bool(others_kept))
    return Level(
        took - returned, min(int(sizes.cumsum().max(initial=0)) + pools_returned, took), True, bound=True
    )
