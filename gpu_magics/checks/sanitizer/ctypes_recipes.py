"""How to pickle ctypes' libraries, functions and types."""

import ctypes
import mmap
import operator
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpu_magics.libraries.base import PickleRecipe


def pickle_recipe(value: Any, differs: Callable[[str], None]) -> PickleRecipe:
    if issubclass(type(value), type):
        return _type_recipe(value)
    if isinstance(value, ctypes.CDLL):
        if difference := _difference(value):
            differs(difference)
        signatures = {name: _signature(each) for name, each in vars(value).items() if _is_function(each)}
        return _reopen, (type(value), value._name, signatures)
    if _is_function(value):
        library = value._objects.get("0") if isinstance(value._objects, dict) else None
        if isinstance(library, ctypes.CDLL):
            return _function, (library, value.__name__, _signature(value))
    return None


def _difference(library: ctypes.CDLL) -> str:
    """Say how the library differs once the child has loaded its file, which is all that it can do."""
    file = Path(library._name or "").resolve()
    # Linux marks a mapped file that has been replaced, as a linker does with its output.
    maps = Path("/proc/self/maps")
    if maps.exists() and os.fsencode(f"{file} (deleted)") in maps.read_bytes():
        return f"`{file.name}` was rebuilt after this process loaded it, and the child ran the new code."
    if file.is_file():
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if content.find(b".nv_fat") >= 0:  # the section that holds kernels
                return f"`{file.name}` was loaded again, without any state that earlier calls gave it."
    return ""


def _is_function(value: object) -> bool:
    return issubclass(type(value), ctypes._CFuncPtr)  # type: ignore[attr-defined]


def _type_recipe(kind: Any) -> PickleRecipe:
    if kind.__module__ == "ctypes" and hasattr(ctypes, kind.__name__):
        return None
    if issubclass(kind, ctypes._Pointer):
        return ctypes.POINTER, (kind._type_,)
    if issubclass(kind, ctypes.Array):
        return operator.mul, (kind._type_, kind._length_)
    if issubclass(kind, (ctypes.Structure, ctypes.Union)) and kind.__module__ == "__main__":
        body = {name: value for name, value in vars(kind).items() if not _made_by_ctypes(name, value)}
        return _structure, (kind.__name__, kind.__bases__, body)
    return None


def _made_by_ctypes(name: str, value: object) -> bool:
    return name in ("__dict__", "__weakref__") or type(value).__name__ == "CField"


def _structure(name: str, bases: tuple[type, ...], body: dict[str, object]) -> Any:
    metaclass: Any = type(bases[0])
    return metaclass(name, bases, body)


def _signature(function: Any) -> dict[str, object]:
    parts = {part: getattr(function, part) for part in ("argtypes", "restype", "errcheck")}
    return {part: value for part, value in parts.items() if value is not None or part == "restype"}


def _reopen(kind: type[ctypes.CDLL], path: str, signatures: dict[str, dict[str, object]]) -> ctypes.CDLL:
    library = kind(path)
    for name, signature in signatures.items():
        setattr(library, name, _function(library, name, signature))
    return library


def _function(library: ctypes.CDLL, name: str, signature: dict[str, object]) -> object:
    function = library[name]
    for part, value in signature.items():
        setattr(function, part, value)
    return function
