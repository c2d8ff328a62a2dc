"""`to_numpy` and `to_frame`."""

from collections.abc import Hashable, Iterable, Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from gpu_magics.arrays.frames import host_frames
from gpu_magics.arrays.reading import dense
from gpu_magics.arrays.reading.columns import distinct, flat_columns, record_arrays
from gpu_magics.arrays.reading.dense import Dense
from gpu_magics.display.units import counted
from gpu_magics.errors import BadType, BadValue
from gpu_magics.host.host_memory import require_room


def to_numpy(x: object) -> np.ndarray:
    """Copy `x` exactly to a new NumPy array, after all queued GPU work has finished.

    `x` is an array of CuPy, PyTorch, JAX, Numba, cuDF or NumPy, a DeviceVec, or anything with
    `__cuda_array_interface__` or DLPack. Types that NumPy lacks, such as bfloat16, become float32.
    A dict or dataclass of arrays, a frame of mixed types and a sparse array's entries become a record array.
    """
    found: Dense | pd.DataFrame | Mapping[Any, object] | None = dense.read(x)
    if isinstance(found, pd.DataFrame):
        whole = dense.frame_as_dense(found, np.ndim(x))  # type: ignore[arg-type]
        found = whole or distinct((name, dense.column_values(column)) for name, column in found.items())
    if isinstance(found, Dense):
        return found.to_host()
    arrays, rows = record_arrays(x, found)
    try:
        dtype = np.dtype(
            [(str(name), array.dtype, array.shape[len(rows) :]) for name, array in arrays.items()]
        )
    except (TypeError, ValueError) as error:
        raise BadType(f"these members cannot form a record array ({error}); use to_frame") from None
    require_room(prod(rows) * dtype.itemsize)
    records = np.empty(rows, dtype)
    for name, array in zip(dtype.names or (), arrays.values(), strict=True):
        records[name] = array.to_host()
    return records


def to_frame(x: object, *, columns: Iterable[Hashable] | None = None) -> pd.DataFrame:
    """Copy `x` exactly to a new DataFrame, after all queued GPU work has finished.

    `x` is as for `to_numpy`. 0-d is one cell; 1-D is one column, `value`; 2-D keeps its rows and
    columns; N-D has a MultiIndex over the leading axes. A structured dtype, a dict or a dataclass has a
    column for each field, and a sparse array has `row`, `column` and `value`. `columns` names the columns.
    Floats of 16 bits or fewer become float32.
    """
    found = dense.read(x)
    if isinstance(found, Dense) and not found.dtype.names:
        labels = _labels(columns, found.shape[-1] if len(found.shape) > 1 else 1)
        values = found.to_host(host_frames.frame_dtype(found.dtype), "C" if len(found.shape) > 2 else "K")
        return host_frames.from_array(values, labels)
    if isinstance(found, pd.DataFrame):
        frame, labels = found, _labels(columns, found.shape[1])
    else:
        arrays, rows = record_arrays(x, found)
        labels = _labels(columns, len(flat_columns(arrays, len(rows))))
        dtypes = {name: host_frames.frame_dtype(array.dtype) for name, array in arrays.items()}
        require_room(sum(array.size * dtypes[name].itemsize for name, array in arrays.items()))
        on_host = {name: array.to_host(dtypes[name], "C") for name, array in arrays.items()}
        frame = host_frames.from_columns(flat_columns(on_host, len(rows)), rows)
    if labels is not None:
        frame.columns = labels
    return frame


def _labels(columns: Iterable[Hashable] | None, count: int) -> pd.Index | None:
    if columns is None:
        return None
    if not isinstance(columns, Iterable) or isinstance(columns, (set, frozenset)):
        raise BadType(f"columns takes a list of names, not {type(columns).__name__}")
    names = [columns] if isinstance(columns, str) else columns
    labels = names if isinstance(names, pd.Index) else pd.Index(list(names))
    if len(labels) != count:
        raise BadValue(f"columns gives {counted(len(labels), 'name')} for {counted(count, 'column')}")
    return labels
