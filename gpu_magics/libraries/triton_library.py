"""Triton. It has no arrays or pools, so it is not a `Library`."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from gpu_magics.libraries.base import PickleRecipe


def pickle_recipe(value: Any, differs: Callable[[str], None]) -> PickleRecipe:
    is_kernel = issubclass(type(value), getattr(sys.modules.get("triton"), "JITFunction", ()))
    return (_jit, (value.fn,)) if is_kernel else None


def _jit(function: object) -> object:
    return import_module("triton").jit(function)
