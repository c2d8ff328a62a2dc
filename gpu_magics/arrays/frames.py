"""Host arrays as DataFrames, with no further copy, and in types that pandas handles well."""

from collections.abc import Hashable, Mapping
from functools import cache
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpu_magics.arrays.columns import flat_columns
from gpu_magics.errors import BadType

_VALUE = pd.Index(["value"])  # making one takes longer than copying a thousand values


@cache
def frame_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The same values in a type that works in pandas: float16 and foreign byte orders break `groupby`."""
    if dtype.names:
        return np.dtype([(name, frame_dtype(dtype[name].base), dtype[name].shape) for name in dtype.names])
    if dtype.kind in "mM":
        unit, multiple = np.datetime_data(dtype)
        if multiple > 1 or unit in ("ps", "fs", "as") or (dtype.kind == "m" and unit in ("Y", "M")):
            raise BadType(f"pandas cannot hold {dtype} exactly; view it as int64, or use to_numpy")
    if dtype.kind == "f" and dtype.itemsize == 2:
        return np.dtype(np.float32)
    return dtype if dtype.isnative else dtype.newbyteorder()


def host_columns(array: NDArray[Any], name: str = "value") -> dict[Hashable, NDArray[Any]]:
    """A column for each field, or the one column `name`, each of the array's own shape."""
    safe = array.astype(frame_dtype(array.dtype), copy=False)
    return flat_columns({"" if array.dtype.names else name: safe}, array.ndim)


def from_array(array: NDArray[Any], labels: pd.Index | None) -> pd.DataFrame:
    """The last of several axes gives the columns."""
    if array.ndim < 2:
        labels = _VALUE.view() if labels is None else labels
        return pd.DataFrame(_storable(array if array.ndim else array[None]), columns=labels, copy=False)
    *rows, width = array.shape
    return pd.DataFrame(_storable(array.reshape(prod(rows), width)), _index(tuple(rows)), labels, copy=False)


def from_columns(columns: Mapping[Hashable, NDArray[Any]], rows: tuple[int, ...]) -> pd.DataFrame:
    """A column of no axes is repeated."""
    flat = {
        position: _storable((column if column.ndim else np.full(rows, column)).reshape(-1))
        for position, column in enumerate(columns.values())
    }
    frame = pd.DataFrame(flat, _index(rows), copy=False)
    frame.columns = pd.Index(list(columns), tupleize_cols=False)
    return frame


def _storable(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(object) if array.dtype.kind in "SVT" else array


def _index(shape: tuple[int, ...]) -> pd.Index:
    if len(shape) < 2:
        return pd.RangeIndex(prod(shape))
    # from_product would go through 64-bit codes, which can outweigh the values.
    codes = [
        np.broadcast_to(numbers.astype(np.min_scalar_type(-numbers.size - 2)), shape).reshape(-1)
        for numbers in np.indices(shape, sparse=True)
    ]
    names = [f"axis_{axis}" for axis in range(len(shape))]
    return pd.MultiIndex(list(map(range, shape)), codes, names=names, verify_integrity=False)  # type: ignore[arg-type]
