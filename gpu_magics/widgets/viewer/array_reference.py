"""A view's reference to its array. It is weak if a variable holds the array; if not, reports list it."""

import weakref
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress

from gpu_magics.arrays.reading.columns import leaves, members
from gpu_magics.host import notebook
from gpu_magics.variables.in_scope import variables_in_scope
from gpu_magics.variables.search import find_arrays

_SEARCH_SECONDS = 0.05  # an array that is not found in time is held, and listed as hidden


def name_of(x: object, variables: Mapping[str, object]) -> str | None:
    """Return an expression that refers to `x` itself."""
    direct = next((name for name, value in variables.items() if value is x), None)
    found = () if direct else find_arrays(variables, seconds=_SEARCH_SECONDS).arrays
    return next((each.name for each in found if each.array is x), direct)


class ArrayReference:
    """A dict allows no weak reference, so for records there is one reference to each member."""

    def __init__(self, x: object, name: str | None, on_release: Callable[[], object]) -> None:
        variables = variables_in_scope()
        known_as = name_of(x, variables)
        self.name = name or known_as or "array"
        held = members(x)
        self._is_records = held is not None
        parts = {None: x} if held is None else leaves(held)
        reachable = set(map(id, variables.values()))
        if held is not None and not known_as:
            reachable.update(
                id(each.array) for each in find_arrays(variables, seconds=_SEARCH_SECONDS).arrays
            )

        self._weak: dict[Hashable, weakref.ref[object]] = {}
        for key, part in parts.items():
            if known_as or id(part) in reachable:
                with suppress(TypeError):  # numbers, lists and the like allow no weak reference
                    self._weak[key] = weakref.ref(part)
        self._strong = {key: None if key in self._weak else part for key, part in parts.items()}
        self._viewed, self._on_release = notebook.current().viewed, on_release
        if len(self._weak) < len(parts):
            held_value = self._strong if self._is_records else x
            self._viewed[on_release] = notebook.HiddenRoot(f"%gpuview {self.name}", held_value, "view")

    def is_gone(self) -> bool:
        return any(reference() is None for reference in self._weak.values())

    def get(self) -> object:
        parts = self._strong | {key: reference() for key, reference in self._weak.items()}
        return parts if self._is_records else parts[None]

    def release(self) -> None:
        self._viewed.pop(self._on_release, None)
        self._strong, self._weak = {}, {}
