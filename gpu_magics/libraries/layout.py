"""Arithmetic on the shape and strides of a DeviceBuffer."""

from math import prod
from typing import Any

import numpy as np

from gpu_magics.libraries.base import DeviceBuffer


def value_dtype(buffer: DeviceBuffer) -> np.dtype:
    return buffer.dtype if buffer.values is None else buffer.values.dtype


def contiguous_steps(shape: tuple[int, ...]) -> list[int]:
    """Return the strides of C order, in elements."""
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


def memory_order(strides: tuple[int, ...]) -> list[int]:
    """Return the axes, from the largest stride to the smallest."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def byte_range(buffer: DeviceBuffer) -> tuple[int, int]:
    """Return the start and the size of the smallest range of memory that holds every element."""
    lowest, size = buffer.address, buffer.dtype.itemsize
    for length, stride in zip(buffer.shape, buffer.strides, strict=True):
        extent = (length - 1) * stride
        lowest, size = lowest + min(extent, 0), size + abs(extent)
    return lowest, size


def forwards(buffer: DeviceBuffer) -> DeviceBuffer:
    """View the same elements in the order of their addresses."""
    axes = memory_order(buffer.strides)
    shape, strides = tuple(buffer.shape[a] for a in axes), tuple(abs(buffer.strides[a]) for a in axes)
    return buffer._replace(address=byte_range(buffer)[0], shape=shape, strides=strides)


def ranks(buffer: DeviceBuffer) -> DeviceBuffer:
    """Return a layout like `forwards(buffer)`, whose addresses are the elements' flat indices in `buffer`."""
    flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in buffer.strides)
    flipped = sliced(buffer._replace(address=0, strides=tuple(contiguous_steps(buffer.shape))), flips)
    axes = memory_order(buffer.strides)
    return flipped._replace(
        shape=tuple(flipped.shape[a] for a in axes), strides=tuple(flipped.strides[a] for a in axes)
    )


def joined(buffer: DeviceBuffer) -> DeviceBuffer:
    """Merge axes wherever that keeps the order of the elements. At least one axis remains."""
    axes: list[tuple[int, int]] = []
    for length, stride in zip(buffer.shape, buffer.strides, strict=True):
        if axes and axes[-1][1] == length * stride:
            axes[-1] = (axes[-1][0] * length, stride)
        elif length > 1:
            axes.append((length, stride))
    shape, strides = zip(*axes or [(1, 0)], strict=True)
    return buffer._replace(shape=shape, strides=strides)


def sliced(buffer: DeviceBuffer, key: tuple[int | slice, ...]) -> DeviceBuffer:
    """Index like `array[key]`, with an entry for every axis."""
    address, shape, strides = buffer.address, [], []
    for entry, length, stride in zip(key, buffer.shape, buffer.strides, strict=True):
        chosen = range(length)[entry]
        if isinstance(chosen, range):
            shape.append(len(chosen))
            strides.append(stride * chosen.step)
            chosen = chosen.start
        address += chosen * stride
    return buffer._replace(address=address, shape=tuple(shape), strides=tuple(strides))


def cuda_array_interface(buffer: DeviceBuffer) -> dict[str, Any]:
    empty = 0 in buffer.shape  # CuPy would count bytes from the strides, and refuse the null pointer
    return {
        "version": 3,
        "shape": buffer.shape,
        "strides": None if empty else buffer.strides,
        "typestr": buffer.dtype.str,
        "data": (0 if empty else buffer.address, False),
        **({"descr": buffer.dtype.descr} if buffer.dtype.names else {}),
    }


def field(buffer: DeviceBuffer, name: str) -> DeviceBuffer:
    """Index like `array[name]`. A field that is an array itself adds its axes at the end."""
    assert buffer.dtype.fields
    dtype, offset = buffer.dtype.fields[name][:2]
    within = np.empty((), dtype)
    return buffer._replace(
        address=buffer.address + offset,
        shape=buffer.shape + within.shape,
        strides=buffer.strides + within.strides,
        dtype=within.dtype,
    )
