"""Sends a RawKernel or a RawModule to a child process with its state, which CuPy's own pickle leaves out."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from gpu_magics.cuda.driver.modules import ModuleState, read_state, write_state
from gpu_magics.cuda.driver.pointers import region_at
from gpu_magics.libraries.base import PickleRecipe

TYPES = (cupy.RawKernel, cupy.RawModule)
_MOST_WORDS = 4096  # of one variable, that are tested for being an address


def pickle_recipe(value: Any, differs: Callable[[str], None]) -> PickleRecipe:
    try:
        module = _module_of(value)
    except cupy.cuda.compiler.CompileException:  # the child reports it, at its line
        return None
    fields = value.__getstate__()
    source = fields["code"] or Path(fields["file_path"]).read_text("latin-1")
    if fields["file_path"]:
        differs(f"`{Path(fields['file_path']).name}` was read again, and may have been rebuilt.")
    if re.search(r'#\s*include\s*"', fields["code"] or ""):
        differs("A kernel's own headers were read again, and variables that they declare were not copied.")
    state = read_state(module, {*re.findall(r"[A-Za-z_]\w*", source), fields.get("name", "")} - {""})
    for name, content in list(state.variables.items()):
        words = content[: len(content) // 8 * 8].view(np.uint64)[:_MOST_WORDS]
        if any(map(region_at, np.unique(words).tolist())):
            differs(f"The kernel's variable `{name}` holds an address, so it was not copied.")
            del state.variables[name]
    return _rebuild, (type(value), fields, state)


def _module_of(value: Any) -> int:
    return int((value.kernel if isinstance(value, cupy.RawKernel) else value).module.ptr)


def _rebuild(kind: Any, fields: dict[str, object], state: ModuleState) -> object:
    value = kind.__new__(kind)
    value.__setstate__(fields)
    write_state(_module_of(value), state)
    return value
