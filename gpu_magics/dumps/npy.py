"""Reads and extends a .npy file whose first axis counts the records."""

import re
from io import BytesIO, FileIO
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib.format import MAGIC_PREFIX, open_memmap

from gpu_magics.dumps.files import write_all
from gpu_magics.errors import BadValue

# The header ends with the shape, and then the spaces that NumPy leaves for the first axis to grow into.
_COUNT = re.compile(rb"'shape': \((\d+)([\d, ]*\), \}) *\n\Z")


def map_records(path: Path) -> np.memmap:
    """Map the file into memory. This reads only the header, and never unpickles."""
    try:
        return open_memmap(path, "r")
    except (ValueError, TokenError) as error:
        cause = "it is shorter than its header says" if "mmap" in str(error) else str(error).splitlines()[0]
        raise BadValue(f"not a .npy file that can be read: {cause}") from None


def append_npy(file: FileIO, values: np.ndarray) -> None:
    """Append a record. The count in the header changes last, so readers never see half a record."""
    if not file.read(1):
        no_records = BytesIO()
        np.save(no_records, np.empty((0, *values.shape), values.dtype))
        _write_at_end(file, 0, no_records.getvalue())
    count, header_bytes = _matching_records(Path(file.name), values)
    file.seek(0)
    header = file.read(header_bytes)
    found = _COUNT.search(header)
    new_shape = b"%d%s" % (count + 1, found[2]) if found else b""
    if not found or len(new_shape) > (room := found.end() - found.start(1) - 1):
        raise BadValue("its header has no room for another record; numpy.save it again")
    end = file.seek(header_bytes + count * values.nbytes)
    if file.read(len(MAGIC_PREFIX)) == MAGIC_PREFIX:
        raise BadValue("a second array was saved after the first, and would be overwritten")
    _write_at_end(file, end, np.frombuffer(np.ascontiguousarray(values), np.uint8))
    file.seek(found.start(1))
    write_all(file, new_shape.ljust(room))


def _matching_records(path: Path, values: np.ndarray) -> tuple[int, int]:
    records = map_records(path)
    if not records.ndim or not records.flags.c_contiguous:
        raise BadValue("it holds a single value, or an array in Fortran order, and not a stack of records")
    if (records.shape[1:], records.dtype) != (values.shape, values.dtype):
        raise BadValue(
            f"its records are {records.dtype} of shape {records.shape[1:]}, and this one is "
            f"{values.dtype} of shape {values.shape}; in a .csv they may differ"
        )
    return len(records), records.offset


def _write_at_end(file: FileIO, end: int, content: Any) -> None:
    try:
        file.seek(end)
        write_all(file, content)
        file.truncate()  # removes any partial record that a crash left
    except BaseException:
        file.truncate(end)
        raise
