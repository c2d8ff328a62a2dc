"""Writes an array to a file as one record."""

import os

from gpu_magics.arrays.frames.convert import to_numpy
from gpu_magics.dumps.files import open_to_append, open_to_replace, path_of
from gpu_magics.dumps.npy import append_npy
from gpu_magics.dumps.text_numbers import require_text_dtype
from gpu_magics.dumps.text_table import SEPARATORS
from gpu_magics.dumps.text_writer import append_text
from gpu_magics.errors import BadType, BadValue


def dump(x: object, path: str | os.PathLike[str], *, append: bool = True) -> None:
    """Add the values of `x`, any array, to a file as one more record. `load` gives them back exactly.

    A `.csv` or `.tsv` gets a line for each call, flattened in C order, with the separator that the file
    already has. A `.npy` stacks records of one shape and dtype along a first axis. `append=False` starts the
    file again. If a call fails or is interrupted, the earlier records stay as they were.
    """
    target = path_of(path)
    kind = target.suffix.lower()
    if kind not in (*SEPARATORS, ".npy"):
        raise BadValue(f"the extension chooses the format, so {target.name!r} must end in .csv, .tsv or .npy")
    if not target.parent.is_dir():
        raise BadValue(f"there is no folder {target.parent}")
    values = to_numpy(x)
    if kind != ".npy":
        require_text_dtype(values.dtype)
    elif values.dtype.hasobject:
        raise BadType("Python objects cannot be dumped; convert them to numbers first")
    with (open_to_append if append else open_to_replace)(target) as file:
        try:
            if kind == ".npy":
                append_npy(file, values)
            else:
                append_text(file, values, SEPARATORS[kind])
        except BadValue as error:
            raise BadValue(f"cannot append to {target}, which is unchanged: {error}") from None
