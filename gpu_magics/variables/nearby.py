"""A shallow search for the objects of one class. It is quick enough to run before every wait."""

import sys
import weakref
from itertools import chain, compress, repeat
from operator import is_not
from typing import Any

from gpu_magics.host import notebook
from gpu_magics.variables.in_scope import local_variables

_CONTAINERS = (list, tuple, dict)
_MOST_MEMBERS = 64  # a longer container is data
_last_search: tuple[object, list["weakref.ref[Any]"]] = None, []


def nearby_instances(kind: type) -> list[Any]:
    """Return the instances in the user's variables, or one step inside a container or a user's object.

    It searches once in each cell, and again when an instance has been made or freed.
    """
    global _last_search
    state = notebook.current().running, sys.getrefcount(kind)  # each instance holds a reference to its class
    found = [reference() for reference in _last_search[1]]
    if state != _last_search[0] or not all(found):
        values = [*vars(sys.modules["__main__"]).values()]
        # IPython adds a string for every cell that has run, and this drops them at C speed.
        values = list(compress(values, map(is_not, map(type, values), repeat(str))))
        for frame in notebook.current().user_frames(sys._getframe()):
            values += local_variables(frame).values()
        found = [value for value in chain(values, *map(_members, values)) if type(value) is kind]
        _last_search = state, list(map(weakref.ref, found))
    return found


def _members(holder: Any) -> list[object]:
    if type(kind := type(holder)) is type and kind.__module__ == "__main__" and kind.__dictoffset__:
        holder = object.__getattribute__(holder, "__dict__")
    if type(kind) is not type or type(holder) not in _CONTAINERS or len(holder) > _MOST_MEMBERS:
        return []
    return list(holder.values() if type(holder) is dict else holder)
