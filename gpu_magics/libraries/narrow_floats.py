"""Decodes the floats that NumPy lacks, such as bfloat16 and float8, with a table of every value."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np


class Format(NamedTuple):
    bits: int
    mantissa_bits: int
    bias: int
    nan: Literal["ieee", "all ones", "minus zero"]  # which bit patterns are NaN; only "ieee" has inf
    dlpack_code: int
    signed: bool = True


FORMATS = {
    "bfloat16": Format(16, 7, 127, "ieee", 4),
    "float8_e3m4": Format(8, 4, 3, "ieee", 7),
    "float8_e4m3": Format(8, 3, 7, "ieee", 8),
    "float8_e4m3b11fnuz": Format(8, 3, 11, "minus zero", 9),
    "float8_e4m3fn": Format(8, 3, 7, "all ones", 10),
    "float8_e4m3fnuz": Format(8, 3, 8, "minus zero", 11),
    "float8_e5m2": Format(8, 2, 15, "ieee", 12),
    "float8_e5m2fnuz": Format(8, 2, 16, "minus zero", 13),
    "float8_e8m0fnu": Format(8, 0, 127, "all ones", 14, signed=False),
}


@cache
def decoding(name: str) -> tuple[np.dtype, np.ndarray]:
    """Return the unsigned type that stores a format's bit patterns, and the value of each pattern."""
    form = FORMATS[name]
    exponent, fraction = np.divmod(np.arange(2 ** (form.bits - form.signed)), 2**form.mantissa_bits)
    normal = (exponent > 0) | (form.mantissa_bits == 0)
    exact = np.ldexp(normal + fraction / 2**form.mantissa_bits, np.where(normal, exponent, 1) - form.bias)
    with np.errstate(over="ignore"):  # only the patterns of inf and NaN overflow
        values = exact.astype(np.float32)
    if form.nan == "ieee":  # float32's inf and NaNs, with the same fraction
        top = exponent == exponent[-1]
        values.view(np.uint32)[top] = 0x7F800000 | fraction[top] << (23 - form.mantissa_bits)
    elif form.nan == "all ones":
        values[-1] = np.nan
    if form.signed:
        values = np.concatenate([values, -values])
    if form.nan == "minus zero":
        values[len(exact)] = np.nan
    return np.dtype(f"u{form.bits // 8}"), values
