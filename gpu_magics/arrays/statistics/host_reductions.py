"""The reductions in NumPy, one chunk at a time, for host arrays and when our kernels cannot run."""

from functools import reduce

import numpy as np

from gpu_magics.arrays.reading.chunks import Chunk, chunks, map_chunks
from gpu_magics.arrays.reading.dense import Dense
from gpu_magics.arrays.statistics.summary import Moments


def _values(array: Dense, chunk: Chunk) -> np.ndarray:
    """Read a chunk as 64-bit integers or doubles. Complex numbers become their magnitudes."""
    values = array[chunk].to_host()
    if values.dtype.kind == "c":
        return np.where(np.isnan(values), np.nan, np.abs(values.astype(np.complex128)))
    return values.astype({"f": np.float64, "i": np.int64}.get(values.dtype.kind, np.uint64), copy=False)


def _distances(values: np.ndarray, low: float, scale: float) -> np.ndarray:
    if values.dtype.kind == "f":
        return np.asarray(values * scale - low * scale)
    return np.asarray(values.view(np.uint64) - np.uint64(int(low) % 2**64), np.float64)


def moments(array: Dense, scale: float) -> Moments:
    def of_chunk(chunk: Chunk) -> Moments:
        values = _values(array, chunk)
        finite = values[np.isfinite(values)]
        nan = int(np.count_nonzero(np.isnan(values))) if finite.size < values.size else 0
        if not finite.size:
            return Moments(nan=nan)
        low, high = finite.min().item(), finite.max().item()
        distances = _distances(finite, low, scale)
        total = float(distances.sum())
        squares = float(np.square(distances - total / finite.size).sum())
        return Moments(finite.size, nan, int(np.count_nonzero(finite == 0)), total, squares, low, low, high)

    return reduce(lambda a, b: a.merged(b, scale), map_chunks(of_chunk, array.shape), Moments())


def find_first(array: Dense, nan: bool, inf: bool) -> int:
    offset = 0
    for chunk in chunks(array.shape):
        with np.errstate(all="ignore"):
            values = _values(array, chunk)
        if (wanted := (nan & np.isnan(values)) | (inf & np.isinf(values))).any():
            return offset + int(wanted.argmax())
        offset += values.size
    return offset


def histogram(array: Dense, low: float, scale: float, bin_width: float, bins: int) -> np.ndarray:
    def of_chunk(chunk: Chunk) -> np.ndarray:
        values = _values(array, chunk)
        numbers = (_distances(values[np.isfinite(values)], low, scale) / bin_width).astype(np.int64)
        return np.bincount(numbers.clip(0, bins - 1), minlength=bins)

    return reduce(np.add, map_chunks(of_chunk, array.shape))


def heat_map(
    array: Dense, low: float, scale: float, cell: tuple[int, int], grid: tuple[int, int]
) -> np.ndarray:
    def of_chunk(chunk: Chunk) -> tuple[tuple[slice, ...], np.ndarray]:
        values = _values(array, chunk)
        finite = np.isfinite(values)
        sums = np.stack([np.where(finite, _distances(values, low, scale), 0), finite, np.isnan(values)])
        cell_range = []
        for axis, (span, size) in enumerate(zip(chunk, cell, strict=True)):
            starts = np.arange(span.start - span.start % size, span.stop, size)
            sums = np.add.reduceat(sums, np.maximum(starts - span.start, 0), axis + 1)
            cell_range.append(slice(span.start // size, span.start // size + len(starts)))
        return tuple(cell_range), np.moveaxis(sums, 0, -1)

    cells = np.zeros((*grid, 3))
    for cell_range, sums in map_chunks(of_chunk, array.shape):
        cells[cell_range] += sums
    return cells
