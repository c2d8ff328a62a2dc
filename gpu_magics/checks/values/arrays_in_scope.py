"""The arrays that running code names: its functions' locals, and the globals that it mentions."""

from types import FrameType
from typing import Any

from gpu_magics.checks.lines.bytecode import outline
from gpu_magics.host import notebook
from gpu_magics.variables.search import Found, find_arrays


class NamedArrays:
    """`outermost` is the frame that opened the check. With `host`, NumPy's arrays are the ones sought."""

    def __init__(self, outermost: FrameType | None, *, host: bool = False) -> None:
        self.complete = True
        self.holders: dict[str, set[str]] = {}  # by an array's name: the variables that lead to it
        self._outermost = outermost
        self._host = host
        self._globals: dict[str, dict[str, Any]] = {}

    def learn(self, frame: FrameType | None) -> list[Found]:
        """Take in the globals that `frame` mentions, and return the arrays under those that are new."""
        if frame is None:
            return []
        new = dict.fromkeys(
            sorted(outline(frame.f_code).global_names - self._globals.keys()), frame.f_globals
        )
        self._globals |= new
        return self._search(_values(new)) if new else []

    def find(self, frame: FrameType | None) -> list[Found]:
        variables: dict[str, object] = {}
        for scope in [*self._locals(frame), _values(self._globals)]:
            for name, value in scope.items():
                shadowed = variables.get(name, value) is not value
                variables[f"{name} (outer)" if shadowed else name] = value
        return self._search(variables)

    def _locals(self, frame: FrameType | None) -> list[dict[str, Any]]:
        scopes = []
        while frame is not None:
            if frame.f_locals is not frame.f_globals:
                scopes.append(dict(frame.f_locals))
            frame = None if frame is self._outermost else notebook.current().user_frame(frame.f_back)
        return scopes

    def _search(self, variables: dict[str, object]) -> list[Found]:
        search = find_arrays(variables)
        self.complete &= search.complete
        self.holders |= {found.name: {search.roots[n] for n in found.holders} for found in search.arrays}
        return [
            found for found in search.arrays if self._host or found.facts.allocations[0].device is not None
        ]


def _values(homes: dict[str, dict[str, Any]]) -> dict[str, object]:
    return {name: home[name] for name, home in homes.items() if name in home}
