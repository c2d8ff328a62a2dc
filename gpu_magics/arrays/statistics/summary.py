"""An array's statistics, and the sums that they are made from."""

from __future__ import annotations

from fractions import Fraction
from math import frexp, ldexp, sqrt
from typing import NamedTuple

_SAFE_EXPONENT = 400  # further from 1 than 2^400, sums of squares could leave the range of a double


class Moments(NamedTuple):
    """Of the finite values, each multiplied by a scale. The same fields as `Summary` in reductions.cu."""

    finite: int = 0
    nan: int = 0
    zeros: int = 0
    sum: float = 0.0  # of (value - origin), so that a large mean costs no accuracy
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
        apart = shift + (other.sum / m - self.sum / n)
        total = self.sum + other.sum + m * shift
        squares = self.squares + other.squares + apart * apart * (n * m / (n + m))
        low, high = min(self.min, other.min), max(self.max, other.max)
        return Moments(n + m, nan, zeros, total, squares, self.origin, low, high)


class Summary(NamedTuple):
    """The last four are of the finite values, and None where there are none."""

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
    """1 for all but extreme doubles; for those, a power of two that brings them back in range."""
    exponent = frexp(max(abs(low), abs(high)))[1]
    return 1.0 if abs(exponent) <= _SAFE_EXPONENT else ldexp(1.0, max(min(-exponent, 1000), -1000))
