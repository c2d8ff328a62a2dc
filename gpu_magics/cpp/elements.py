"""Converts the data that a user uploads to the elements of a vector."""

import ctypes
from typing import Any

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

from gpu_magics.arrays.frames.convert import to_numpy
from gpu_magics.cpp.c_types import dtype_of
from gpu_magics.errors import BadType, BadValue


def host_elements(data: Any, dtype: np.dtype | None) -> np.ndarray:
    """Return a flat, contiguous array of `dtype`. Copy only if needed, because `data` may be pinned."""
    if isinstance(data, ctypes.Array):
        values = np.frombuffer(memoryview(data), dtype_of(data._type_))
    elif isinstance(data, list | tuple | range):
        values = _from_sequence(data, dtype)
    elif isinstance(data, int):
        raise BadType(
            f"the data is an array or a list; for {data} elements, use DeviceVec.empty({data}, dtype)"
        )
    else:
        values = data if type(data) is np.ndarray else to_numpy(data)
    if dtype is None:
        dtype = dtype_of(values.dtype.newbyteorder("="))
    return np.ascontiguousarray(values if values.dtype == dtype else _converted(values, dtype)).reshape(-1)


def _from_sequence(data: Any, dtype: np.dtype | None) -> np.ndarray:
    try:
        if dtype is not None and dtype.names and not (data and _field_type(dtype)):
            return np.array([tuple(element) for element in data], dtype)
        integers = dtype is not None and dtype.kind in "iu" and all(isinstance(each, int) for each in data)
        return np.array(data, dtype if integers else None)  # with no dtype, NumPy rounds [1, 2**63] to floats
    except (TypeError, ValueError, OverflowError) as error:
        raise BadValue(f"the list does not hold elements of {dtype or 'one type'}: {error}") from None


def _field_type(dtype: np.dtype) -> str | None:
    """Return the number type of the fields if they all have the same one, as in float3."""
    types = {dtype[name].str for name in dtype.names or ()}
    return types.pop() if len(types) == 1 and dtype[0].kind in "biuf" else None


def _converted(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert to `dtype`. Floats may be rounded, but any other change of value is refused."""
    real = values.dtype.kind in "biuf"
    field = _field_type(dtype)
    if real and field and values.shape[-1:] == (len(dtype.names or ()),):  # rows of x, y, z
        return unstructured_to_structured(_converted(values, np.dtype(field)), dtype)
    if real and dtype.kind == "c" and values.ndim > 1 and values.shape[-1] == 2:  # rows of a float2's x, y
        return np.ascontiguousarray(values, np.finfo(dtype).dtype).view(dtype)
    if real and dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = values.astype(dtype)
        changed = np.isinf(converted) != np.isinf(values) if dtype.kind == "f" else converted != values
        if changed.any():
            raise BadValue(f"{dtype} cannot hold the value {values[changed][0]}")
        return converted
    if values.dtype.names != dtype.names or not np.can_cast(values.dtype, dtype, "same_kind"):
        raise BadType(f"values of {values.dtype}, in the shape {values.shape}, cannot become {dtype}")
    return values.astype(dtype)
