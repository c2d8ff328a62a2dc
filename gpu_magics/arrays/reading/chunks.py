"""Splits an array of any size into chunks that always fit in host memory."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from math import prod
from typing import TypeVar

import numpy as np

from gpu_magics.arrays.reading.transfer import THREADS

CHUNK_ELEMENTS = 2**18
Chunk = tuple[slice, ...]  # a slice for each axis
Result = TypeVar("Result")


def chunks(shape: tuple[int, ...]) -> Iterator[Chunk]:
    """Return chunks that cover the array once, in C order."""
    if not prod(shape):
        return iter(())
    spans = []
    for axis, length in enumerate(shape):
        step = max(CHUNK_ELEMENTS // prod(shape[axis + 1 :]), 1)
        spans.append([slice(start, min(start + step, length)) for start in range(0, length, step)])
    return product(*spans)


def map_chunks(function: Callable[[Chunk], Result], shape: tuple[int, ...]) -> Iterator[Result]:
    """Call `function` for each chunk on several threads, and yield the results in order."""

    def without_warnings(chunk: Chunk) -> Result:
        with np.errstate(all="ignore"):  # NaN and overflow are expected here
            return function(chunk)

    if prod(shape) <= CHUNK_ELEMENTS:
        yield from map(without_warnings, chunks(shape))
        return
    pool = ThreadPoolExecutor(THREADS, "gpu_magics-chunks")
    try:
        yield from pool.map(without_warnings, chunks(shape))
    finally:
        pool.shutdown(cancel_futures=True)
