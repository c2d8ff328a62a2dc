"""The default tolerances of `compare`, from the arrays' types and the data's scale."""

import re
from functools import reduce
from math import ldexp
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_magics import libraries
from gpu_magics.arrays.reading.chunks import Block, map_blocks
from gpu_magics.arrays.reading.dense import Dense

# Wide types leave room for the rounding of long sums. Narrow ones are summed in float32 and rounded once.
_RTOL = {"float64": 1e-12, "float32": 3e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
_PARTS = {"complex128": "float64", "complex64": "float32", "complex32": "float16", "bcomplex32": "bfloat16"}
_EXPONENTS = range(-1074, 1025)
_PEAK_SHARE = 64  # float32 FFTs of up to 4 million points need a third of this at worst


class Scale(NamedTuple):
    size: float
    meaning: str


class Precision(NamedTuple):
    rtol: float
    type_name: str


def precision_of(x: object, array: Dense) -> Precision:
    """Only its library knows that an array which reads as float32 is stored as something narrower."""
    library = libraries.library_of(type(x))
    name = library.facts(x).dtype if library else ""
    if narrow := re.match(r"float\d_e\dm(\d)", name):
        return Precision(ldexp(1, -int(narrow[1])), name)
    name = name if name in _RTOL | _PARTS else array.dtype.name
    widest = _RTOL["float64"] if array.dtype.kind in "fc" else 0.0
    return Precision(_RTOL.get(_PARTS.get(name, name), widest), name)


def scale_of(array: Dense) -> Scale | None:
    """From the finite magnitudes other than zero, each as the power of two just above it.

    For real data it is the lower quartile: the mean or the largest would let a few huge values, such as a
    mask of -1e9, excuse every other error. But an FFT leaves a share of its peak's rounding in every bin.
    """

    def exponents(block: Block) -> NDArray[np.int64]:
        values = array[block].to_host()
        sizes = np.abs(values if values.dtype.kind in "fc" else values.astype(np.float64))
        found = np.frexp(sizes[(sizes > 0) & (sizes < np.inf)])[1].clip(_EXPONENTS[0], _EXPONENTS[-2])
        return np.bincount(found - _EXPONENTS[0], minlength=len(_EXPONENTS))

    below = reduce(np.add, map_blocks(exponents, array.shape), np.zeros(len(_EXPONENTS), np.int64)).cumsum()
    if not below[-1]:
        return None
    quartile, peak = (ldexp(1, _EXPONENTS[at]) for at in np.searchsorted(below, [below[-1] / 4, below[-1]]))
    if array.dtype.kind == "c" and peak / _PEAK_SHARE > quartile:
        return Scale(peak / _PEAK_SHARE, f"about 1/{_PEAK_SHARE} of the peak")
    return Scale(quartile, "about the size of a smallish expected value")
