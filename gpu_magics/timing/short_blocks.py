"""The trace slows a kernel that has many short blocks, because it adds work at the start of each block.

Serial records do not, but they make kernels run one at a time, and add a little to each.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_magics.cuda.cupti.records import KERNEL, Rows
from gpu_magics.cuda.hardware import hardware
from gpu_magics.timing import spans
from gpu_magics.timing.occupancy import filling

# `python -m benchmarks claims.block_shapes` checks these three.
_MOST_PER_WAVE = 120e-9
_MOST_SHARE = 0.15
_ADDED_BY_SERIAL_RECORDS = 1e-6  # or a little more
_FEWEST_BLOCKS = 256  # fewer make too few waves to matter


def most_added(launch: Any, seconds: float) -> float:
    """Return the most that the trace can have added to a launch that read `seconds`."""
    waves = filling(hardware(int(launch["device"])), launch).waves
    return min(int(waves) * _MOST_PER_WAVE, _MOST_SHARE * seconds)


def matters(added: float, seconds: float, launches: int = 1) -> bool:
    return added > max(0.01 * seconds, 2e-6 * launches)


class Correction:
    """Finds what the trace added to each run of a benchmark, from runs with both kinds of record."""

    def __init__(self) -> None:
        self.most = 0.0  # in one run
        self.can_serialize = True
        self._launches: dict[object, float] = {}  # in one run, by the kernel's name and shape
        self._concurrent: defaultdict[object, list[float]] = defaultdict(list)  # the seconds in each run
        self._serial: defaultdict[object, list[float]] = defaultdict(list)

    def add(self, work: Rows, names: Sequence[str], run: np.ndarray, runs: int, *, serial: bool) -> None:
        """`run` has the run of each row of `work`."""
        seconds, is_kernel = (work["end"] - work["start"]) / 1e9, work["kind"] == KERNEL
        # Kernels that overlap may wait for each other, and then would hang if they ran one at a time.
        overlap = seconds[is_kernel].sum() > 1.001 * spans.covered(work, is_kernel)
        self.can_serialize &= not (overlap or work["in_graph"].any())
        large = np.flatnonzero(is_kernel & (work["grid"].prod(axis=1, dtype="i8") >= _FEWEST_BLOCKS))
        keys = np.column_stack([work[field][large] for field in ("name", "grid", "block")])
        shapes, firsts, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        most = 0.0
        for group, (name, *shape) in enumerate(shapes.tolist()):
            key, rows = (names[name], *shape), large[groups.reshape(-1) == group]
            self._launches[key] = len(rows) / runs
            (self._serial if serial else self._concurrent)[key] += np.bincount(
                run[rows], seconds[rows], runs
            ).tolist()
            most += self._launches[key] * most_added(work[large[firsts[group]]], seconds[rows].mean())
        self.most = max(self.most, most)

    def measured(self) -> float | None:
        """Return the seconds that the trace added to one run, or None if there were no serial runs."""
        if not self._serial:
            return None
        differences = (
            np.median(self._concurrent[key])
            - np.median(times)
            + self._launches[key] * _ADDED_BY_SERIAL_RECORDS
            for key, times in self._serial.items()
            if key in self._concurrent
        )
        return min(float(sum(max(each, 0) for each in differences)), self.most)
