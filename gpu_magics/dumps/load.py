"""Reading a dump: ours, or the C++ helper's. docs/formats.md describes the files."""

import os
import warnings
from math import prod
from pathlib import Path

import numpy as np
import pandas as pd

from gpu_magics.arrays.frames.convert import to_frame
from gpu_magics.arrays.frames.host_frames import side_by_side
from gpu_magics.dumps.files import path_of
from gpu_magics.dumps.npy import stacked_records
from gpu_magics.dumps.text_numbers import EMPTY, has_seven_decimals
from gpu_magics.dumps.text_table import SEPARATORS, record_of, text_table
from gpu_magics.errors import BadValue
from gpu_magics.host.host_memory import require_room

_SEVEN_DECIMALS_ERROR = 5e-8
_PARSING_COST = 12  # host bytes for each byte of text, most of them a Python string for each value


def load(path: str | os.PathLike[str], *, decimal: str | None = None) -> pd.DataFrame:
    """A column for each record of a file that `dump` or the C++ `DbgOutputVectorToFile` wrote.

    Columns are numbered from 0, and short ones end in <NA>. Any extension but `.npy` is read as text, which
    a spreadsheet or an editor may have saved since. `decimal`, "." or ",", settles a file that could be read
    either way. Where values were rounded to seven decimals, `attrs["precision"]` says so to `compare`.
    """
    source = path_of(path)
    if decimal not in (None, ".", ","):
        raise BadValue(f'decimal is "." or ",", not {decimal!r}')
    try:
        return _load_npy(source) if source.suffix.lower() == ".npy" else _load_text(source, decimal)
    except BadValue as error:
        raise BadValue(f"{source}: {error}") from None


def _load_npy(source: Path) -> pd.DataFrame:
    if not source.stat().st_size:  # the first dump failed
        return side_by_side([])
    records = np.atleast_1d(np.asarray(stacked_records(source)))
    require_room(records.nbytes, source.name)
    if records.dtype.names:
        return side_by_side(enumerate(map(np.asarray, records)))
    return to_frame(records.reshape(len(records), prod(records.shape[1:])).T)


def _load_text(source: Path, decimal: str | None) -> pd.DataFrame:
    require_room(source.stat().st_size * _PARSING_COST, f"reading {source.name}")
    table = text_table(source.read_bytes(), SEPARATORS.get(source.suffix.lower(), "\t"), decimal)
    if table.doubtful_lines:
        warnings.warn(
            f"{source}: rows of empty cells are skipped, the first at line {table.doubtful_lines[0]}; "
            f"where one stands for an empty vector, write {EMPTY} in it",
            stacklevel=3,
        )
    frame = side_by_side(enumerate(record_of(row, table.decimal) for row in table.rows))
    if any(has_seven_decimals(row.cells, table.decimal) for row in table.rows):
        frame.attrs["precision"] = _SEVEN_DECIMALS_ERROR
    return frame
