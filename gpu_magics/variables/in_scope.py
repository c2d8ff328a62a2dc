"""The one way to read the variables that running code can see."""

import ctypes
import sys
from collections.abc import Iterable, Mapping
from inspect import CO_OPTIMIZED
from itertools import islice
from types import FrameType

from gpu_magics.host import notebook


def variables_in_scope(
    frames: Iterable[FrameType] | None = None,
    global_variables: Mapping[str, object] | None = None,
    *,
    keep_shadowed: bool = False,
) -> dict[str, object]:
    """Return the locals of `frames`, the innermost first, and then the globals.

    The defaults are the user's function that called us, and the notebook's variables. With `keep_shadowed`,
    a variable that an inner one hides is there too, as "x (outer)".
    """
    current = notebook.current()
    if frames is None:
        frames = islice(current.user_frames(sys._getframe()), 1)
    levels = [
        *map(local_variables, frames),
        current.namespace() if global_variables is None else global_variables,
    ]
    variables: dict[str, object] = {}
    for level in levels:
        for name, value in level.items():
            if variables.setdefault(name, value) is not value and keep_shadowed:
                variables[f"{name} (outer)"] = value
    return variables


def local_variables(frame: FrameType) -> dict[str, object]:
    """Return a copy of a frame's locals. Code at the top level has none."""
    snapshot = frame.f_locals
    variables = {} if snapshot is frame.f_globals else dict(snapshot)
    # Before Python 3.13, reading f_locals leaves a copy in the frame, which would keep a deleted array alive.
    # We empty it, unless the program holds it too. Three references are the frame's, ours and the call's.
    code = frame.f_code
    if sys.version_info < (3, 13) and code.co_flags & CO_OPTIMIZED and sys.getrefcount(snapshot) == 3:
        # Without this call, a trace function would write the empty copy back, and delete the variables.
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        for name in code.co_varnames + code.co_cellvars + code.co_freevars:
            snapshot.pop(name, None)
    return variables
