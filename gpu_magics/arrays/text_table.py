"""Cuts a text dump into cells, whichever of us, the C++ helper, a spreadsheet or an editor saved it last."""

import csv
import re
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gpu_magics.arrays.text_numbers import EMPTY, numbers
from gpu_magics.errors import BadValue

SEPARATORS = {".csv": ",", ".tsv": "\t"}
_LINE_END = re.compile(r"\r*\n|\r")
# "#NAME?", "#N/A" and "####" are what a spreadsheet leaves of a value, and must not pass for comments.
_COMMENT = re.compile(r'\s*"?#(?![A-Z/0]{3,5}[!?]|N/A|##+"?(?:[,;\t]|$))|"?sep=."?\W*$')
_QUOTED = re.compile(r'"[^"]*"')
_ONE_NUMBER = re.compile(r"\s*[+-]?\d+(?:,\d+)?(?:[eE][+-]?\d+)?\s*")
_LEADING_ZERO = re.compile(r",0\d")
_THOUSANDS = r"[+-]?[1-9]\d{{0,2}}[{0}]\d{{3}}"


class Row(NamedTuple):
    line: int
    cells: list[str]
    blank: bool


class TextTable(NamedTuple):
    rows: list[Row]
    separator: str
    decimal: str


def text_table(content: bytes, usual_separator: str, decimal: str | None = None) -> TextTable:
    """Refusals start with "line N"."""
    text = content.decode("utf-8-sig", errors="replace").removesuffix("\x1a")
    if (place := text.find("\0")) >= 0:
        line = text.count("\n", 0, place) + 1
        raise BadValue(f"line {line}: this is not UTF-8 text (UTF-16, perhaps); save the file as UTF-8")
    split = _LINE_END.split(text) if "\r" in text else text.split("\n")
    lines = {
        number: _unwrapped(line)
        for number, line in enumerate(split if split[-1] else split[:-1], 1)
        if not _COMMENT.match(line)
    }
    separator = _separator(lines, usual_separator, decimal)
    rows = [_row(number, line, separator) for number, line in lines.items()]
    # A blank line is the C++ helper's empty vector. Once an editor has been at a file, those at its ends are not.
    if not (any(lines.values()) and all(line.endswith("\t") for line in lines.values() if line)):
        filled = [place for place, row in enumerate(rows) if not row.blank]
        rows = rows[filled[0] : filled[-1] + 1] if filled else rows
    return TextTable(rows, separator, decimal or _decimal_mark(rows, separator))


def record_of(row: Row, decimal: str) -> NDArray[Any]:
    try:
        return numbers(row.cells, decimal)
    except BadValue as error:
        raise BadValue(f"line {row.line}, {error}") from None


def _unwrapped(line: str) -> str:
    """A spreadsheet that expected another separator takes a whole line for one cell, and saves it in quotes."""
    whole = re.fullmatch(r'"([^"]*)"', line)
    return whole[1] if whole and re.search(r"[\t;]|,.*,|\.\d*,", whole[1]) else line


def _separator(lines: dict[int, str], usual: str, decimal: str | None) -> str:
    bare = [_QUOTED.sub("0", line) if '"' in line else line for line in lines.values()]
    # Tabs at the ends of a line may only be an editor's.
    found = next((mark for mark in "\t;|" if any(mark in line.strip() for line in bare)), None)
    if found:
        return found
    if decimal != "," and any("," in line for line in bare):
        if decimal is None and all(_ONE_NUMBER.fullmatch(line) for line in bare if line):
            # A column of 0,5 and 0,25 is also pairs of integers, which is what `dump` means by it in a .csv.
            for number, line in lines.items():
                if "," in line and (usual != "," or _LEADING_ZERO.search(line) or line.endswith("\t")):
                    raise BadValue(
                        f'line {number}: {line.strip()!r} may be one number or two; pass decimal="," for one, '
                        'or decimal="." for two'
                    )
        return ","
    if any(" " in line.strip() for line in bare):
        return " "
    if any("\t" in line for line in bare):
        return "\t"
    return ";" if decimal == usual or any("," in line for line in lines.values()) else usual


def _row(number: int, line: str, separator: str) -> Row:
    if '"' in line:
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error:
            raise BadValue(f"line {number}: a quotation mark is out of place") from None
    else:
        cells = line.split(None if separator == " " else separator)
    cells = list(map(str.strip, cells))
    while cells and not cells[-1]:  # the C++ helper's last tab, or a spreadsheet's padding
        cells.pop()
    return Row(number, [] if cells == [EMPTY] else cells, blank=not cells)


def _decimal_mark(rows: list[Row], separator: str) -> str:
    """The first value that can be read only one way decides."""
    doubtful = None
    for row in rows:
        for cell in row.cells:
            last = max(cell.rfind("."), cell.rfind(","))
            if last < 0:
                continue
            mark = cell[last]
            if "j" not in cell and cell.count(mark) > 1:  # 1,234,567
                return "," if mark == "." else "."
            if not re.fullmatch(_THOUSANDS.format(mark), cell):
                return mark
            # Semicolons come with the languages in which 1.234 is a thousand and more.
            if mark == "," or separator == ";":
                doubtful = doubtful or (row.line, cell)
    if doubtful:
        line, cell = doubtful
        raise BadValue(
            f"line {line}: {cell!r} may have a decimal mark or a thousands separator; "
            'say which mark is the decimal one, with decimal="." or decimal=","'
        )
    return "."
