"""An array's statistics as a Series."""

from collections.abc import Hashable, Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from gpu_magics.arrays.reading import dense
from gpu_magics.arrays.reading.columns import distinct, flat_columns, member_arrays, members
from gpu_magics.arrays.reading.dense import Dense, LibraryDense
from gpu_magics.arrays.statistics import reductions
from gpu_magics.arrays.statistics.summary import Summary
from gpu_magics.errors import BadType

_LABELS = pd.Index(["count", "nan", "inf", "zeros", "min", "max", "mean", "std"])


def _significant_digits() -> Any:
    """Among objects, which keep integers exact, pandas would show 1e-9 as 0.0."""
    return pd.option_context("display.float_format", "{:.9g}".format)


class _Series(pd.Series):
    def __repr__(self) -> str:
        with _significant_digits():
            return super().__repr__()


class _Frame(pd.DataFrame):
    def __repr__(self) -> str:
        with _significant_digits():
            return super().__repr__()

    def _repr_html_(self) -> Any:
        with _significant_digits():
            return super()._repr_html_()  # type: ignore[misc]


def describe(x: object) -> Any:
    """A Series of count, nan, inf and zeros, then min, max, mean and std of the finite values.

    A device array is reduced in one pass on its device, and not copied. `count` is every element; `std`
    divides by n, as NumPy's does; integer extremes are exact; complex numbers count by their magnitudes.
    Where no value is finite, the last four are <NA>. A sparse array counts its implicit zeros.
    Records (a structured dtype, a dict, a dataclass or a frame) give a DataFrame, with a column for each
    numeric field; a frame's missing values are left out.
    """
    found = dense.read(x)
    if isinstance(found, Mapping):
        return _series(sparse_summary(found, x.shape), found["value"].dtype)  # type: ignore[attr-defined]
    if isinstance(found, Dense) and not found.dtype.names:
        return _series(reductions.summarise(found), found.dtype)
    columns: Mapping[Hashable, Dense]
    if isinstance(found, pd.DataFrame):
        columns = distinct((name, present_values(column)) for name, column in found.items())
    elif found is not None:
        columns = flat_columns({"": found}, len(found.shape))
    elif (held := members(x)) is not None:
        columns = {
            label: column
            for name, array in member_arrays(held).items()
            for label, column in flat_columns({name: array}, len(array.shape)).items()
        }
    else:
        raise dense.not_an_array(x)
    each = [
        _series(reductions.summarise(column), column.dtype, name)
        for name, column in columns.items()
        if reductions.is_numeric(column)
    ]
    if not each:
        raise BadType("only numbers have statistics, and there are none here")
    is_series = isinstance(found, pd.DataFrame) and np.ndim(x) == 1  # type: ignore[arg-type]
    return each[0] if is_series else _Frame(pd.concat(each, axis=1))


def present_values(column: "pd.Series[Any]") -> Dense:
    return LibraryDense((column if isinstance(column.dtype, np.dtype) else column.dropna()).to_numpy())


def sparse_summary(entries: Mapping[str, Any], shape: tuple[int, ...]) -> Summary:
    """Entries at one place add up, as they do when a sparse array is used."""
    values = entries["value"]
    places = np.stack([column for name, column in entries.items() if name != "value"], axis=1)
    distinct, place = np.unique(places, axis=0, return_inverse=True)
    totals = np.zeros(len(distinct), values.dtype)
    np.add.at(totals, place.reshape(-1), values)
    return reductions.summarise(LibraryDense(totals), more_zeros=prod(shape) - len(totals))


def _series(summary: Summary, dtype: np.dtype[Any], name: Hashable = None) -> _Series:
    figures = np.array([pd.NA if figure is None else figure for figure in summary], object)
    name = "magnitude" if name is None and dtype.kind == "c" else name
    return _Series(figures, _LABELS.view(), object, name, copy=False)
