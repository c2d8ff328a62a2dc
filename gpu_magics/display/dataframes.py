"""Builds a DataFrame from rows. pandas is imported only then, because it loads slowly."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame as DataFrame
else:
    DataFrame = "pd.DataFrame"  # for annotations, in modules that must load without pandas


def frame(rows: Iterable[Sequence[object]], **dtypes: str | None) -> DataFrame:
    """Make a column for each keyword, of pandas' choice for None. In "Int64", None becomes <NA>, never 0."""
    import pandas as pd

    columns = list(zip(*rows, strict=True)) or [()] * len(dtypes)
    named = zip(dtypes.items(), columns, strict=True)
    return pd.DataFrame({name: pd.Series(list(values), dtype=dtype) for (name, dtype), values in named})
