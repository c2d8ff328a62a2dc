"""Plans the driver copies that read a strided array."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpu_magics.cuda.driver.copies import MAX_PITCH
from gpu_magics.libraries.base import DeviceBuffer
from gpu_magics.libraries.layout import byte_range, memory_order

_SMALL_GAP = 128  # bytes; a gap up to this size is faster to copy than to skip


class Copy(NamedTuple):
    """`height` rows of `width` bytes, which start `pitch` bytes apart on the device."""

    address: int
    width: int
    height: int
    pitch: int
    strides: tuple[int, ...]  # of the elements, after the copy has packed the rows
    target: np.ndarray


def plan_copies(buffer: DeviceBuffer, out: np.ndarray, limit: int) -> Iterator[Copy]:
    """Yield the copies that fill `out`. Each has at most `limit` bytes, unless one element is larger."""
    # Reorder and flip the axes of both arrays, so that the source's strides are positive and falling.
    order = memory_order(buffer.strides)
    flips: list[Any] = [slice(None, None, -1 if buffer.strides[axis] < 0 else 1) for axis in order]
    out = out.transpose(order)[(*flips, ...)].squeeze()
    strides = [abs(buffer.strides[axis]) for axis in order if buffer.shape[axis] != 1]
    address = byte_range(buffer)[0]

    # Join the innermost axes into one row, while the gaps are small and the row fits the limit.
    outer, width = out.ndim, buffer.dtype.itemsize
    while outer and strides[outer - 1] - width <= _SMALL_GAP:
        wider = width + (out.shape[outer - 1] - 1) * strides[outer - 1]
        if wider > max(limit, width):
            break
        outer, width = outer - 1, wider
    if not outer:
        yield Copy(address, width, 1, width, tuple(strides), out)
        return

    # Each copy takes several rows along one outer axis. We loop over the other outer axes.
    with_gaps = strides[outer - 1] - width <= _SMALL_GAP
    axis = outer - 1 if with_gaps else int(np.argmax(out.shape[:outer]))
    out = np.moveaxis(out, axis, outer - 1)
    row_strides, pitch = strides[outer:], strides.pop(axis)
    step = pitch if with_gaps else width
    rows = 1 if pitch > MAX_PITCH else max((limit - width) // step + 1, 1)
    for index in np.ndindex(out.shape[: outer - 1]):
        first = address + sum(i * stride for i, stride in zip(index, strides, strict=False))
        for start in range(0, out.shape[outer - 1], rows):
            target = out[(*index, slice(start, start + rows))]
            extent = (width + (len(target) - 1) * pitch, 1) if with_gaps else (width, len(target))
            yield Copy(first + start * pitch, *extent, pitch, (step, *row_strides), target)
