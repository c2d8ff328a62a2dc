"""The reductions in NumPy, a block at a time: for host arrays, and where our kernels cannot run."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_magics.arrays.reading.chunks import Block, blocks, map_blocks
from gpu_magics.arrays.reading.dense import Dense
from gpu_magics.arrays.statistics.summary import Moments


def _values(array: Dense, block: Block) -> NDArray[Any]:
    """As the kernels see them: 64-bit integers or doubles, and magnitudes for complex numbers."""
    values = array[block].to_host()
    if values.dtype.kind == "c":
        return np.where(np.isnan(values), np.nan, np.abs(values.astype(np.complex128)))
    return values.astype({"f": np.float64, "i": np.int64}.get(values.dtype.kind, np.uint64), copy=False)


def _above(values: NDArray[Any], low: float, scale: float) -> NDArray[np.float64]:
    if values.dtype.kind == "f":
        return np.asarray(values * scale - low * scale)
    return np.asarray(values.view(np.uint64) - np.uint64(int(low) % 2**64), np.float64)


def moments(array: Dense, scale: float) -> Moments:
    def of_block(block: Block) -> Moments:
        values = _values(array, block)
        finite = values[np.isfinite(values)]
        nan = int(np.count_nonzero(np.isnan(values))) if finite.size < values.size else 0
        if not finite.size:
            return Moments(nan=nan)
        low, high = finite.min().item(), finite.max().item()
        above = _above(finite, low, scale)
        total = float(above.sum())
        squares = float(np.square(above - total / finite.size).sum())
        return Moments(finite.size, nan, int(np.count_nonzero(finite == 0)), total, squares, low, low, high)

    return reduce(lambda a, b: a.merged(b, scale), map_blocks(of_block, array.shape), Moments())


def find_first(array: Dense, nan: bool, inf: bool) -> int:
    passed = 0
    for block in blocks(array.shape):
        with np.errstate(all="ignore"):
            values = _values(array, block)
        if (wanted := (nan & np.isnan(values)) | (inf & np.isinf(values))).any():
            return passed + int(wanted.argmax())
        passed += values.size
    return passed


def histogram(array: Dense, low: float, scale: float, bin_width: float, bins: int) -> NDArray[np.int64]:
    def of_block(block: Block) -> NDArray[np.int64]:
        values = _values(array, block)
        numbers = (_above(values[np.isfinite(values)], low, scale) / bin_width).astype(np.int64)
        return np.bincount(numbers.clip(0, bins - 1), minlength=bins)

    return reduce(np.add, map_blocks(of_block, array.shape))


def heat_map(
    array: Dense, low: float, scale: float, cell: tuple[int, int], grid: tuple[int, int]
) -> NDArray[np.float64]:
    def of_block(block: Block) -> tuple[tuple[slice, ...], NDArray[np.float64]]:
        values = _values(array, block)
        finite = np.isfinite(values)
        sums = np.stack([np.where(finite, _above(values, low, scale), 0), finite, np.isnan(values)])
        touched = []
        for axis, (span, size) in enumerate(zip(block, cell, strict=True)):
            starts = np.arange(span.start - span.start % size, span.stop, size)
            sums = np.add.reduceat(sums, np.maximum(starts - span.start, 0), axis + 1)
            touched.append(slice(span.start // size, span.start // size + len(starts)))
        return tuple(touched), np.moveaxis(sums, 0, -1)

    cells = np.zeros((*grid, 3))
    for touched, sums in map_blocks(of_block, array.shape):
        cells[touched] += sums
    return cells
