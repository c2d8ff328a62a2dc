"""An array's statistics, and the sums that they are computed from."""

from __future__ import annotations

from fractions import Fraction
from math import frexp, ldexp, sqrt
from typing import NamedTuple

_SAFE_EXPONENT = 400  # above 2^400 or below 2^-400, sums of squares could overflow or underflow


class Moments(NamedTuple):
    """Counts, and sums over the finite values times a scale. reductions.cu has the same struct."""

    finite: int = 0
    nan: int = 0
    zeros: int = 0
    sum: float = 0.0  # of (value - origin), which stays accurate when the mean is large
    squares: float = 0.0  # of (value - mean)
    origin: float = 0  # one of the values; like min and max, an int for integer data
    min: float = 0
    max: float = 0

    def merged(self, other: Moments, scale: float) -> Moments:
        nan, zeros = self.nan + other.nan, self.zeros + other.zeros
        if not (self.finite and other.finite):
            return (self if self.finite else other)._replace(nan=nan, zeros=zeros)
        n, m = self.finite, other.finite
        shift = difference(other.origin, self.origin, scale)
        mean_gap = shift + (other.sum / m - self.sum / n)
        total = self.sum + other.sum + m * shift
        squares = self.squares + other.squares + mean_gap * mean_gap * (n * m / (n + m))
        low, high = min(self.min, other.min), max(self.max, other.max)
        return Moments(n + m, nan, zeros, total, squares, self.origin, low, high)


class Summary(NamedTuple):
    """`min`, `max`, `mean` and `std` cover the finite values, and are None if there are none."""

    size: int
    nan: int
    inf: int
    zeros: int
    min: float | None
    max: float | None
    mean: float | None
    std: float | None

    @classmethod
    def of(cls, size: int, moments: Moments, scale: float) -> Summary:
        counts = (size, moments.nan, size - moments.finite - moments.nan, moments.zeros)
        if not moments.finite:
            return cls(*counts, None, None, None, None)
        mean = Fraction(moments.origin) + Fraction(moments.sum) / Fraction(scale) / moments.finite
        std = sqrt(moments.squares / moments.finite) / scale
        return cls(*counts, moments.min, moments.max, float(mean), std)


def difference(a: float, b: float, scale: float) -> float:
    return float(a - b) if scale == 1 else a * scale - b * scale


def scale_for(low: float, high: float) -> float:
    """Return 1, or for extreme doubles a power of two that brings them into the safe range."""
    exponent = frexp(max(abs(low), abs(high)))[1]
    return 1.0 if abs(exponent) <= _SAFE_EXPONENT else ldexp(1.0, max(min(-exponent, 1000), -1000))
