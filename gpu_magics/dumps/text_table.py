"""Cuts a text dump into cells, whichever of us, the C++ helper, a spreadsheet or an editor saved it last."""

import csv
import re
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gpu_magics.dumps.text_numbers import EMPTY, numbers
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


class TextTable(NamedTuple):
    rows: list[Row]
    separator: str
    decimal: str
    doubtful_lines: list[int]  # skipped, though they may have been empty records


def text_table(content: bytes, usual_separator: str, decimal: str | None = None) -> TextTable:
    """Refusals start with "line N"."""
    text = content.decode("utf-8-sig", errors="replace")
    split = _LINE_END.split(text) if "\r" in text else text.split("\n")
    lines = {
        number: _unwrapped(line)
        for number, line in enumerate(split if split[-1] else split[:-1], 1)
        if not _COMMENT.match(line)
    }
    separator = _separator(lines, usual_separator, decimal)
    # The C++ helper writes an empty vector as an empty line. We do not, so in our files one is an editor's.
    by_helper = any(_is_the_helpers(line, separator) for line in lines.values())
    rows, padded = [], []
    for number, line in lines.items():
        cells = _cells(number, line, separator)
        if cells or (by_helper and not line):
            rows.append(Row(number, [] if cells == [EMPTY] else cells))
        elif line.strip(" "):  # a spreadsheet pads both kinds of empty line alike
            padded.append(number)
    doubtful = [number for number in padded if rows and number < rows[-1].line]
    return TextTable(rows, separator, decimal or _decimal_mark(rows, separator), doubtful)


def record_of(row: Row, decimal: str) -> NDArray[Any]:
    try:
        return numbers(row.cells, decimal)
    except BadValue as error:
        raise BadValue(f"line {row.line}, {error}") from None


def _unwrapped(line: str) -> str:
    """A spreadsheet that expected another separator takes the line for one cell, and saves it in quotes."""
    whole = re.fullmatch(r'"([^"]*)"', line)
    return whole[1] if whole and re.search(r"[\t;]|,.*,|\.\d*,", whole[1]) else line


def _is_the_helpers(line: str, separator: str) -> bool:
    """By the tab at its end, or where an editor has trimmed that, by seven decimals."""
    return bool(re.search(r"\S\t$|\.\d{7}$" if separator == "\t" else r"\.\d{7}\t?$", line[-9:]))


def _separator(lines: dict[int, str], usual: str, decimal: str | None) -> str:
    bare = [_QUOTED.sub("0", line) if '"' in line else line for line in lines.values()]
    # Tabs at the ends of a line may only be an editor's.
    found = next((mark for mark in "\t;|" if any(mark in line.strip() for line in bare)), None)
    if found:
        return found
    if decimal != "," and any("," in line for line in bare):
        if decimal is None and all(_ONE_NUMBER.fullmatch(line) for line in bare if line):
            # A column of 0,5 and 0,25 is also pairs of integers, as `dump` writes them to a .csv.
            for number, line in lines.items():
                if "," in line and (usual != "," or _LEADING_ZERO.search(line) or line.endswith("\t")):
                    raise BadValue(
                        f"line {number}: {line.strip()!r} may be one number or two; "
                        'pass decimal="," for one, or decimal="." for two'
                    )
        return ","
    if any(" " in line.strip() for line in bare):
        return " "
    if any("\t" in line for line in bare):
        return "\t"
    return ";" if decimal == usual or any("," in line for line in lines.values()) else usual


def _cells(number: int, line: str, separator: str) -> list[str]:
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
    return cells


def _decimal_mark(rows: list[Row], separator: str) -> str:
    """The first value that can be read only one way decides."""
    doubtful = None
    for row in rows:
        for cell in row.cells if re.search("[.,]", "".join(row.cells)) else ():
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
