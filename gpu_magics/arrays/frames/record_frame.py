"""Vectors side by side in one frame."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpu_magics.arrays.frames.host_frames import host_columns


def side_by_side(records: Iterable[tuple[Hashable, NDArray[Any]]]) -> pd.DataFrame:
    """A column for each record, in C order; one for each field where it has fields."""
    names: list[Hashable] = []
    columns: list[NDArray[Any]] = []
    for name, values in records:
        fields = host_columns(values.reshape(-1))
        names += [f"{name}.{field}" for field in fields] if values.dtype.names else [name]
        columns += fields.values()
    length = max(map(len, columns), default=0)
    frame = pd.DataFrame({place: _padded(column, length) for place, column in enumerate(columns)})
    numbered = names == list(range(len(names)))
    frame.columns = pd.RangeIndex(len(names)) if numbered else pd.Index(names, tupleize_cols=False)
    return frame


def _padded(column: NDArray[Any], length: int) -> Any:
    """With <NA>: NaN would pass for a computed value, and would turn integers into floats."""
    if len(column) == length:
        return column
    missing = np.arange(length) >= len(column)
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
