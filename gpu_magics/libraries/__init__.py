"""A file for each array library, behind `base.Library`. One is touched only if the user has imported it."""

import sys
from functools import cache
from importlib import import_module

from gpu_magics.libraries.base import Library

# The module whose import brings a library in, and our file for it.
_FILES = {
    "cupy": "cupy_library",
    "torch": "torch_library",
    "jax": "jax_library",
    "numba.cuda": "numba_library",
    "cudf": "cudf_library",
    "rmm": "rmm_library",
    "numpy": "numpy_library",
    "gpu_magics.libraries.own_library": "own_library",
}


@cache
def _load(file: str) -> Library:
    library: Library = import_module(f"{__name__}.{file}").LIBRARY
    return library


def _is_imported(name: str) -> bool:
    module = sys.modules.get(name)
    # A sampler thread may look while a cell is in the middle of the import.
    return module is not None and not getattr(module.__spec__, "_initializing", False)


def imported() -> list[Library]:
    return [_load(file) for name, file in _FILES.items() if _is_imported(name)]


def library_of(kind: type) -> Library | None:
    """The library whose array `kind` is. Pass `type(x)`: `isinstance` would ask a proxy for its class."""
    return next((library for library in imported() if issubclass(kind, library.array_types())), None)
