"""Cuts any strided array into pieces that one driver copy each can bring into a stage. Pure arithmetic."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_magics.cuda.driver.copies import MAX_PITCH
from gpu_magics.libraries.base import DeviceBuffer
from gpu_magics.libraries.layout import byte_range, memory_order

_CHEAP_GAP = 128  # bytes between elements that cost less to copy than to skip


class Piece(NamedTuple):
    """`height` rows of `width` bytes, `pitch` apart. Once packed, `strides` find the elements."""

    address: int
    width: int
    height: int
    pitch: int
    strides: tuple[int, ...]
    target: NDArray[Any]


def pieces(buffer: DeviceBuffer, out: NDArray[Any], limit: int) -> Iterator[Piece]:
    """Pieces that fill `out`, each of `limit` bytes at most unless one element is larger."""
    # Turn source and target alike until the source runs forwards, slowest axis first.
    order = memory_order(buffer.strides)
    turns: list[Any] = [slice(None, None, -1 if buffer.strides[axis] < 0 else 1) for axis in order]
    out = out.transpose(order)[(*turns, ...)].squeeze()
    strides = [abs(buffer.strides[axis]) for axis in order if buffer.shape[axis] != 1]
    address = byte_range(buffer)[0]

    # A row is as many of the fastest axes as are worth reading whole.
    outer, width = out.ndim, buffer.dtype.itemsize
    while outer and strides[outer - 1] - width <= _CHEAP_GAP:
        wider = width + (out.shape[outer - 1] - 1) * strides[outer - 1]
        if wider > max(limit, width):
            break
        outer, width = outer - 1, wider
    if not outer:
        yield Piece(address, width, 1, width, tuple(strides), out)
        return

    # A piece is a run of rows along one of the other axes, and we loop over the rest.
    close = strides[outer - 1] - width <= _CHEAP_GAP
    axis = outer - 1 if close else int(np.argmax(out.shape[:outer]))
    out = np.moveaxis(out, axis, outer - 1)
    row_strides, pitch = strides[outer:], strides.pop(axis)
    step = pitch if close else width
    run = 1 if pitch > MAX_PITCH else max((limit - width) // step + 1, 1)
    for index in np.ndindex(out.shape[: outer - 1]):
        first = address + sum(i * stride for i, stride in zip(index, strides, strict=False))
        for start in range(0, out.shape[outer - 1], run):
            target = out[(*index, slice(start, start + run))]
            extent = (width + (len(target) - 1) * pitch, 1) if close else (width, len(target))
            yield Piece(first + start * pitch, *extent, pitch, (step, *row_strides), target)
