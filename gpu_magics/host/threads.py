"""Tells the user's threads from those that the notebook and we keep running."""

import sys
import threading
from traceback import walk_stack

_STANDARD = {"threading", "concurrent", "queue", "selectors", "asyncio", "_thread"}
_IN_THE_BACKGROUND = {"gpu_magics", "IPython", "ipykernel", "jupyter_client", "tornado", "zmq", "tqdm"}
_DEBUGGERS = ("debugpy", "pydevd", "_pydev")


def user_has_other_threads() -> bool:
    """Say whether another thread may run the user's code. A thread's outermost package is its owner."""
    for thread, frame in sys._current_frames().items():
        if thread == threading.get_ident():
            continue
        modules = [str(each.f_globals.get("__name__")) for each, _ in walk_stack(frame)]
        packages = (module.partition(".")[0] for module in reversed(modules))
        owner = next((package for package in packages if package not in _STANDARD), "")
        if owner not in _IN_THE_BACKGROUND and not owner.startswith(_DEBUGGERS):
            return True
    return False
