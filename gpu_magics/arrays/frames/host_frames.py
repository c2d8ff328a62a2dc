"""Host arrays as DataFrames, with no further copy, and in types that pandas handles well."""

from collections.abc import Hashable, Mapping
from functools import cache
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpu_magics.arrays.reading.columns import flat_columns
from gpu_magics.errors import BadType

_VALUE = pd.Index(["value"])  # making one takes longer than copying a thousand values
_INTERNALS = getattr(pd.api, "internals", None)  # public from pandas 3 on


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
        return _from_matrix(array.reshape(-1, 1), _numbered(array.size), labels)
    rows, width = array.shape[:-1], array.shape[-1]
    labels = _numbered(width) if labels is None else labels
    return _from_matrix(array.reshape(prod(rows), width), _index(rows), labels)


def _from_matrix(matrix: NDArray[Any], index: pd.Index, labels: pd.Index) -> pd.DataFrame:
    if _INTERNALS and matrix.size and matrix.dtype.kind in "biufc":  # the constructor is slow to infer
        blocks = [(matrix.T, np.arange(matrix.shape[1]))]
        return _INTERNALS.create_dataframe_from_blocks(blocks, index, labels)  # type: ignore[no-any-return]
    return pd.DataFrame(_storable(matrix), index, labels, copy=False)


def _numbered(count: int) -> pd.Index:
    return pd.RangeIndex.from_range(range(count))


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
        return _numbered(prod(shape))
    # from_product would go through 64-bit codes, which can outweigh the values.
    codes = [
        np.broadcast_to(numbers.astype(np.min_scalar_type(-numbers.size - 2)), shape).reshape(-1)
        for numbers in np.indices(shape, sparse=True)
    ]
    names = [f"axis_{axis}" for axis in range(len(shape))]
    return pd.MultiIndex(list(map(range, shape)), codes, names=names, verify_integrity=False)  # type: ignore[arg-type]
