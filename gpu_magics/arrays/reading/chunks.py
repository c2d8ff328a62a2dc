"""Walking an array of any size in blocks that the host can always hold."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from math import prod
from typing import TypeVar

import numpy as np

from gpu_magics.arrays.reading.transfer import THREADS

BLOCK_ELEMENTS = 2**18
Block = tuple[slice, ...]
Result = TypeVar("Result")


def blocks(shape: tuple[int, ...]) -> Iterator[Block]:
    """A slice for each axis. Together the blocks cover the array once, in C order."""
    if not prod(shape):
        return iter(())
    spans = []
    for axis, length in enumerate(shape):
        step = max(BLOCK_ELEMENTS // prod(shape[axis + 1 :]), 1)
        spans.append([slice(start, min(start + step, length)) for start in range(0, length, step)])
    return product(*spans)


def map_blocks(function: Callable[[Block], Result], shape: tuple[int, ...]) -> Iterator[Result]:
    """In order, on several threads, and without NumPy's warnings: NaN and overflow are data here."""

    def quietly(block: Block) -> Result:
        with np.errstate(all="ignore"):
            return function(block)

    if prod(shape) <= BLOCK_ELEMENTS:
        yield from map(quietly, blocks(shape))
        return
    pool = ThreadPoolExecutor(THREADS, "gpu_magics-blocks")
    try:
        yield from pool.map(quietly, blocks(shape))
    finally:
        pool.shutdown(cancel_futures=True)
