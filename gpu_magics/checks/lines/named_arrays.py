"""The arrays that running code names: its functions' locals, and the globals that it mentions."""

from collections.abc import Iterator
from pathlib import PurePath
from types import FrameType
from typing import Any

from gpu_magics import libraries
from gpu_magics.checks.lines.bytecode import outline
from gpu_magics.host import notebook
from gpu_magics.variables.in_scope import variables_in_scope
from gpu_magics.variables.search import Found, KnownTypes, find_arrays

_SMALL_DICT = 64
_Global = tuple[dict[str, Any], str]  # a namespace, and a name in it


class NamedArrays:
    """`outermost` is the frame that opened the check. With `host`, NumPy's arrays count too."""

    def __init__(self, outermost: FrameType | None, *, host: bool = False) -> None:
        self.complete = True
        self.holders: dict[str, set[str]] = {}  # by an array's name: the variables that lead to it
        self.on_host: dict[str, object] = {}  # the other arrays, and the numbers, since the last `find`
        self.enters_models = True
        self._outermost, self._types = outermost, KnownTypes()
        self.host = host
        self._globals: dict[str, _Global] = {}  # by the name that a report shows
        self._watched: dict[int, set[str]] = {}  # by a namespace's id

    def add_globals(self, frame: FrameType | None) -> list[Found]:
        """Start to watch the globals that `frame` mentions, and return the arrays in the new ones."""
        if frame is None:
            return []
        watched, new = self._watched.setdefault(id(frame.f_globals), set()), {}
        for name in sorted(outline(frame.f_code).global_names - watched):
            watched.add(name)
            # A cell and the files that it calls can each have a global of this name.
            shown = f"{name} ({PurePath(frame.f_code.co_filename).name})" if name in self._globals else name
            new[shown] = frame.f_globals, name
        self._globals |= new
        return self._search(_values(new)) if new else []

    def find(self, frame: FrameType | None) -> list[Found]:
        self.on_host = {}
        return self._search(self.variables(frame))

    def find_anywhere(self, frame: FrameType | None) -> list[Found]:
        """Also look inside models and on the host, but not at what autograd has saved."""
        search = find_arrays(self.variables(frame))
        self.complete &= search.complete
        return [found for found in search.arrays if not found.saved]

    def variables(self, frame: FrameType | None) -> dict[str, object]:
        frames = []
        for each in notebook.current().user_frames(frame):
            frames.append(each)
            if each is self._outermost:
                break
        return variables_in_scope(frames, _values(self._globals), keep_shadowed=True)

    def _search(self, variables: dict[str, object]) -> list[Found]:
        if self._types.libraries is not libraries.imported():  # a line has imported something
            self._types = KnownTypes()
        search = find_arrays(variables, models=self.enters_models, types=self._types)
        self.complete &= search.complete
        self.holders |= {found.name: {search.roots[n] for n in found.holders} for found in search.arrays}
        arrays = []
        for found in search.arrays:
            if self.host or found.facts.allocations[0].device is not None:
                arrays.append(found)
            else:
                self.on_host[found.name] = found.array
        self.on_host.update(_numbers(variables))
        return arrays


def _numbers(variables: dict[str, object]) -> Iterator[tuple[str, object]]:
    """Yield the floats in variables, at the end of a list, and in a small dict."""
    for name, value in variables.items():
        members: dict[str, object] = {name: value}
        if type(value) is list and value:
            members = {f"{name}[-1]": value[-1]}
        elif type(value) is dict and len(value) <= _SMALL_DICT:
            members = {f"{name}[{key!r}]": each for key, each in value.items() if type(key) in (str, int)}
        yield from (member for member in members.items() if issubclass(type(member[1]), (float, complex)))


def _values(watched: dict[str, _Global]) -> dict[str, object]:
    return {shown: space[name] for shown, (space, name) in watched.items() if name in space}
