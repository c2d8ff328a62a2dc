"""Builds DataFrames from host arrays, in types that work well in pandas."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from gpu_magics.arrays.reading.columns import flat_columns
from gpu_magics.display.units import counted
from gpu_magics.errors import BadType
from gpu_magics.host.host_memory import require_room

_VALUE = pd.Index(["value"])  # pandas is slow to make an index of strings


@cache
def frame_dtype(dtype: np.dtype) -> np.dtype:
    """Return a type for the same values. In pandas, float16 and big-endian columns break `groupby`."""
    if dtype.names:
        return np.dtype([(name, frame_dtype(dtype[name].base), dtype[name].shape) for name in dtype.names])
    if dtype.kind in "mM":
        unit, multiple = np.datetime_data(dtype)
        if multiple > 1 or unit in ("ps", "fs", "as") or (dtype.kind == "m" and unit in ("Y", "M")):
            raise BadType(f"pandas cannot hold {dtype} exactly; view it as int64, or use to_numpy")
    if dtype.kind == "f" and dtype.itemsize == 2:
        return np.dtype(np.float32)
    return dtype if dtype.isnative else dtype.newbyteorder()


def from_array(array: np.ndarray, labels: pd.Index | None) -> pd.DataFrame:
    """Make a frame without copying. With two or more axes, the last one gives the columns."""
    if array.ndim < 2:
        array, labels = array.reshape(-1, 1), _VALUE.view() if labels is None else labels
    rows = array.shape[:-1]
    matrix = _storable(array.reshape(prod(rows), array.shape[-1]))
    return pd.DataFrame(matrix, _index(rows), labels, copy=False)


def from_columns(columns: Mapping[Hashable, np.ndarray], rows: tuple[int, ...]) -> pd.DataFrame:
    """Make a frame without copying. A 0-d column is repeated in every row."""
    flat = {
        position: _storable((column if column.ndim else np.full(rows, column)).reshape(-1))
        for position, column in enumerate(columns.values())
    }
    frame = pd.DataFrame(flat, _index(rows), copy=False)
    frame.columns = pd.Index(list(columns), tupleize_cols=False)
    return frame


def _storable(array: np.ndarray) -> np.ndarray:
    return array.astype(object) if array.dtype.kind in "SVT" else array


def _index(shape: tuple[int, ...]) -> pd.Index:
    if len(shape) < 2:
        return pd.RangeIndex.from_range(range(prod(shape)))
    # from_product makes 64-bit codes, which can take more memory than the values.
    codes = [
        np.broadcast_to(numbers.astype(np.min_scalar_type(-numbers.size - 2)), shape).reshape(-1)
        for numbers in np.indices(shape, sparse=True)
    ]
    names = [f"axis_{axis}" for axis in range(len(shape))]
    return pd.MultiIndex(list(map(range, shape)), codes, names=names, verify_integrity=False)  # type: ignore[arg-type]


def side_by_side(records: Iterable[tuple[Hashable, np.ndarray]]) -> pd.DataFrame:
    """Make a frame with a column for each flattened record, or for each of its fields."""
    names: list[Hashable] = []
    columns: list[np.ndarray] = []
    for name, values in records:
        flat = values.reshape(-1).astype(frame_dtype(values.dtype), copy=False)
        fields = flat_columns({"": flat}, 1)
        names += [f"{name}.{field}" for field in fields] if values.dtype.names else [name]
        columns += fields.values()
    length = max(map(len, columns), default=0)
    padded = [column for column in columns if len(column) < length]
    # A padded value also has a byte that marks it as missing, or else becomes a pointer.
    what = f"padding {counted(len(padded), 'short record')} to {length:,} values"
    require_room(
        length * sum(column.itemsize + (1 if column.dtype.kind in "biuf" else 8) for column in padded), what
    )
    frame = pd.DataFrame(
        {position: _padded(column, length) for position, column in enumerate(columns)}, copy=False
    )
    numbered = names == list(range(len(names)))
    frame.columns = pd.RangeIndex(len(names)) if numbered else pd.Index(names, tupleize_cols=False)
    return frame


def _padded(column: np.ndarray, length: int) -> Any:
    """Pad with <NA>. NaN would look like a computed value, and would turn integers into floats."""
    if len(column) == length:
        return column.copy()
    missing = np.ones(length, bool)
    missing[: len(column)] = False
    filled = np.zeros(length, column.dtype)
    filled[: len(column)] = column
    if column.dtype.kind == "b":
        return pd.arrays.BooleanArray(filled, missing)
    if column.dtype.kind in "iu":
        return pd.arrays.IntegerArray(filled, missing)
    if column.dtype in (np.float32, np.float64):
        return pd.arrays.FloatingArray(filled, missing)
    objects = filled.astype(object)
    objects[missing] = pd.NA
    return objects
