"""Appending a line to a text dump."""

import os
from codecs import BOM_UTF8
from io import FileIO
from typing import Any

from numpy.typing import NDArray

from gpu_magics.dumps.files import write_all
from gpu_magics.dumps.text_numbers import EMPTY, spelled
from gpu_magics.dumps.text_table import record_of, text_table

_SAMPLE_BYTES = 4096  # reading the whole file would make each append slower than the last
_VALUES_AT_ONCE = 2**16


def append_text(file: FileIO, values: NDArray[Any], usual_separator: str) -> None:
    """The line starts as a comment, and its first byte is put right last: a crash leaves no half record."""
    head = file.read(_SAMPLE_BYTES)
    table = text_table(_whole_cells(head) if len(head) == _SAMPLE_BYTES else head, usual_separator)
    for row in table.rows[:2]:  # what is not a dump shows at once
        record_of(row, table.decimal)
    end = file.seek(0, os.SEEK_END)
    file.seek(max(end - 2, 0))
    ending = file.read()
    line_end = b"\r\n" if b"\r\n" in head + ending else b"\n"
    values = values.reshape(-1)
    pieces = (
        spelled(values[start : start + _VALUES_AT_ONCE], table.separator, table.decimal).encode()
        for start in range(0, values.size, _VALUES_AT_ONCE)
    )
    first = next(pieces, EMPTY.encode())
    try:
        if head.removeprefix(BOM_UTF8) and not ending.endswith((b"\n", b"\r")):
            write_all(file, line_end)
        start = file.tell()
        write_all(file, b"#" + first[1:])
        for piece in pieces:
            write_all(file, table.separator.encode() + piece)
        write_all(file, line_end)
        file.seek(start)
        write_all(file, first[:1])
    except BaseException:
        file.truncate(end)
        raise


def _whole_cells(head: bytes) -> bytes:
    """Without the line, or in a first line that long the cell, that the sample cuts through."""
    mark = next((mark for mark in (b"\n", b"\r", b"\t", b";", b'",', b",") if mark in head), b" ")
    whole = head[: head.rfind(mark) + len(mark)]
    return whole + b'"' * (whole.count(b'"') % 2)
