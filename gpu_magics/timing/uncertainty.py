"""How noisy a median is, and how far two of them can be told apart."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float64]

_FEWEST_FOR_STABILITY = 10
_STABLE_WITHIN = 0.005
_BLOCKS = 5  # the range of five independent medians holds the true one 94 times in 100
_DRIFT = 0.005  # clocks and temperature move a median by this much between benchmarks
# The least change, in seconds, that each clock repeats from one benchmark to the next.
_REPEATABILITY = {"busy": 32e-9, "elapsed": 1e-6, "wall": 2e-7}


class Speedup(NamedTuple):
    """The baseline's time over ours. Single runs have no interval."""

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
    """The interquartile range as a share of the median."""
    if len(samples) < 3:
        return None
    low, median, high = np.percentile(samples, [25, 50, 75])
    return float((high - low) / median) if median else None


def is_stable(samples: Samples, clock: str) -> bool:
    """Whether the median's 95% interval is narrow, and the run's two halves agree on it."""
    count = len(samples)
    if count < _FEWEST_FOR_STABILITY:
        return False
    ordered, reach = np.sort(samples), int(np.sqrt(count))
    tolerance = max(_STABLE_WITHIN * ordered[count // 2], _REPEATABILITY[clock] / 2)
    spread = (ordered[count // 2 + reach] - ordered[count // 2 - reach]) / 2
    drift = abs(np.median(samples[: count // 2]) - np.median(samples[count // 2 :])) / 2
    return bool(max(spread, drift) <= tolerance)


def estimate(samples: Samples, clock: str) -> Estimate:
    """Neighbouring runs share their luck, so the interval comes from the medians of consecutive blocks."""
    median = float(np.median(samples))
    if len(samples) < _BLOCKS:
        return Estimate(median)
    medians = [float(np.median(block)) for block in np.array_split(samples, _BLOCKS)]
    margin = max(_DRIFT * median, _REPEATABILITY[clock])
    return Estimate(median, max(min(medians) - margin, median / 100), max(medians) + margin)


def speedup(baseline: Estimate, ours: Estimate) -> Speedup | None:
    if not baseline.median or not ours.median:
        return None
    ratio = baseline.median / ours.median
    if baseline.low and baseline.high and ours.low and ours.high:
        return Speedup(ratio, baseline.low / ours.high, baseline.high / ours.low)
    return Speedup(ratio)
