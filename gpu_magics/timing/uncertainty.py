"""The noise and interval of a median, and the speed-up between two medians."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

Samples = np.ndarray

_FEWEST_FOR_STABILITY = 10
_STABLE_WITHIN = 0.005
_BLOCKS = 5  # the range of five independent medians contains the true median 94% of the time
_DRIFT = 0.005  # clocks and temperature move a median by this much between benchmarks
# By how many seconds each clock's median can differ between two identical benchmarks.
_REPEATABILITY = {"busy": 32e-9, "elapsed": 1e-6, "wall": 2e-7}


class Speedup(NamedTuple):
    """The baseline's time divided by the new time. Single runs have no interval."""

    ratio: float
    low: float | None = None
    high: float | None = None

    @property
    def measurable(self) -> bool | None:
        return None if self.low is None or self.high is None else not self.low <= 1 <= self.high


class Estimate(NamedTuple):
    median: float
    low: float | None = None
    high: float | None = None


def noise(samples: Samples) -> float | None:
    """Return the interquartile range as a share of the median."""
    if len(samples) < 3:
        return None
    low, median, high = np.percentile(samples, [25, 50, 75])
    return float((high - low) / median) if median else None


def is_stable(samples: Samples, clock: str) -> bool:
    """Whether the median's 95% interval is narrow, and both halves of the samples agree."""
    count = len(samples)
    if count < _FEWEST_FOR_STABILITY:
        return False
    ordered, margin = np.sort(samples), int(np.sqrt(count))
    tolerance = max(_STABLE_WITHIN * ordered[count // 2], _REPEATABILITY[clock] / 2)
    spread = (ordered[count // 2 + margin] - ordered[count // 2 - margin]) / 2
    drift = abs(np.median(samples[: count // 2]) - np.median(samples[count // 2 :])) / 2
    return bool(max(spread, drift) <= tolerance)


def estimate(samples: Samples, clock: str) -> Estimate:
    """Return the median and its interval. Consecutive runs are correlated, so it compares blocks of runs."""
    median = float(np.median(samples))
    if len(samples) < _BLOCKS:
        return Estimate(median)
    medians = [float(np.median(block)) for block in np.array_split(samples, _BLOCKS)]
    margin = max(_DRIFT * median, _REPEATABILITY[clock])
    return Estimate(median, max(min(medians) - margin, median / 100), max(medians) + margin)


def speedups(old: Mapping[str, Estimate], new: Mapping[str, Estimate]) -> dict[str, Speedup]:
    """Compare elapsed and busy time. Use wall time if either side has no elapsed time."""
    shared = old.keys() & new.keys()
    clocks = [clock for clock in ("elapsed" if "elapsed" in shared else "wall", "busy") if clock in shared]
    return {c: speedup(old[c], new[c]) for c in clocks if old[c].median and new[c].median}


def speedup(old: Estimate, new: Estimate) -> Speedup:
    if old.low and old.high and new.low and new.high:
        return Speedup(old.median / new.median, old.low / new.high, old.high / new.low)
    return Speedup(old.median / new.median)
