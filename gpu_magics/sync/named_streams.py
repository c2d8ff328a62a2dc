"""CuPy streams in the user's variables. One can be capturing without being anybody's current stream."""

import sys
import weakref
from collections.abc import Iterable
from itertools import chain, compress, repeat
from operator import is_not
from typing import Any

from gpu_magics.host import notebook

_MOST_MEMBERS = 64  # a longer container is data, not a set of streams
_last_search: tuple[object, list["weakref.ref[Any]"]] = None, []


def named_streams() -> set[int]:
    """Their handles. It searches once a cell, and again when a stream has been made or freed."""
    global _last_search
    module = sys.modules.get("cupy.cuda.stream")
    if (kind := getattr(module, "Stream", None)) is None:
        return set()
    state = notebook.current().running, sys.getrefcount(kind)  # each instance holds a reference to its class
    if state == _last_search[0] and not _last_search[1]:
        return set()
    streams: list[Any] = [reference() for reference in _last_search[1]]
    if state != _last_search[0] or not all(streams):
        streams = _search(kind)
        _last_search = state, list(map(weakref.ref, streams))
    return {stream.ptr for stream in streams}


def _search(stream: type) -> list[Any]:
    """Globals and running functions' locals, and one step inside a container or a user's object."""
    values = [*vars(sys.modules["__main__"]).values()]
    # IPython adds a string for every cell that has run, and this drops them at C speed.
    values = list(compress(values, map(is_not, map(type, values), repeat(str))))
    frame: Any = sys._getframe()
    while frame := notebook.current().user_frame(frame.f_back):
        if frame.f_code.co_varnames or frame.f_code.co_freevars:
            values += frame.f_locals.values()
    holders = {id(kind) for kind in _kinds(values) if kind in _CONTAINERS or _is_users(kind)}
    values += chain.from_iterable([_members(value) for value in values if id(type(value)) in holders])
    return [value for value in values if type(value) is stream]


_CONTAINERS = (list, tuple, dict)


def _kinds(values: list[Any]) -> Iterable[type]:
    kinds = list(map(type, values))
    return dict(zip(map(id, kinds), kinds, strict=True)).values()  # hashing a class can run its metaclass


def _is_users(kind: type) -> bool:
    return type(kind) is type and kind.__module__ == "__main__" and bool(kind.__dictoffset__)


def _members(holder: Any) -> Iterable[object]:
    if type(holder) not in _CONTAINERS:
        holder = object.__getattribute__(holder, "__dict__")
    if len(holder) > _MOST_MEMBERS:
        return ()
    return list(holder.values() if type(holder) is dict else holder)
