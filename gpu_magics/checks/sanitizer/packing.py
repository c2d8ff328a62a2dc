"""Packing the variables and functions that some code uses, for a child process to unpack."""

import linecache
import marshal
import sys
from collections import ChainMap, deque
from collections.abc import Collection, Iterable
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from gpu_magics.checks.sanitizer import needed_names, recipes
from gpu_magics.errors import BadValue
from gpu_magics.host import notebook


class _MainGlobals:
    """Arrives as the child's own globals, so that functions and the cell see each other's assignments."""

    def __reduce__(self) -> tuple[Any, ...]:
        return vars, (sys.modules["__main__"],)


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes one variable after another. What two of them share, they still share when unpacked."""

    def __init__(self, file: IO[bytes], namespace: dict[str, Any], given: dict[str, Any]) -> None:
        super().__init__(file)
        self.sources: dict[str, str] = {}  # of the cells that the functions came from, by file name
        self._namespace = namespace
        self._variables = ChainMap(given, namespace)
        self._wanted: deque[str] = deque()
        self.words: set[str] = set()  # every variable and attribute that the code mentions
        self._packages: set[str] = set()
        self._copier = recipes.Copier()
        self._no_globals: dict[str, Any] = {}
        self.globals_ref[id(self._no_globals)] = _MainGlobals()

    def pack(self, wanted: Iterable[str], code: CodeType, skipped: Collection[str]) -> None:
        """Also packs the variables that packed functions use, but none of `skipped`."""
        self._wanted.extend(wanted)
        self._learn(code)
        done = set(skipped)
        while self._wanted:
            if (name := self._wanted.popleft()) not in done and name in self._variables:
                done.add(name)
                self._pack_variable(name)

    def submodules(self) -> list[str]:
        """`import a.b` binds only `a`, so the child has to be told of `b`."""
        parts = (name.split(".") for name in list(sys.modules))
        return [".".join(p) for p in parts if p[0] in self._packages and p[1:] and self.words >= set(p[1:])]

    def _pack_variable(self, name: str) -> None:
        value = self._variables[name]
        if name == "get_ipython":
            raise BadValue("magics and ! commands cannot run in the child process; take them out of the cell")
        try:
            self.dump(name)
            self.dump(value)
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            raise BadValue(
                f"`{name}` cannot be sent to the child process ({reason}); make it there, with "
                f'--setup "{name} = ..."'
            ) from None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file name
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType):
            self._packages.add(value.__name__.partition(".")[0])
        elif isinstance(value, FunctionType) and value.__globals__ is self._namespace:
            self._wanted.extend(needed_names.globals_read(value.__code__))
            self._learn(value.__code__)
            return self._dynamic_function_reduce(self._without_globals(value))
        return self._copier.recipe(value) or super().reducer_override(value)

    def _learn(self, code: CodeType) -> None:
        self.words.update(*(inner.co_names for inner in needed_names.nested(code)))
        if notebook.current().is_user_code(file := code.co_filename):
            self.sources[file] = "".join(linecache.getlines(file))

    def _without_globals(self, function: FunctionType) -> FunctionType:
        twin = FunctionType(
            function.__code__, self._no_globals, None, function.__defaults__, function.__closure__
        )
        for attribute in ("name", "qualname", "module", "doc", "kwdefaults", "annotations", "dict"):
            setattr(twin, f"__{attribute}__", getattr(function, f"__{attribute}__"))
        return twin
