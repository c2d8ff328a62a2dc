"""Builds a DataFrame from rows. pandas is imported only then, because it loads slowly."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def frame(rows: Iterable[Sequence[object]], **dtypes: str) -> pd.DataFrame:
    """Make a column for each keyword. In an "Int64" column, None becomes <NA> and never 0."""
    import pandas as pd

    columns = list(zip(*rows, strict=True)) or [()] * len(dtypes)
    named = zip(dtypes.items(), columns, strict=True)
    return pd.DataFrame({name: pd.Series(list(values), dtype=dtype) for (name, dtype), values in named})
