"""Lets a set-up cell name PyTorch and JAX on a machine that has only CuPy. See `--cupy-only`."""

from importlib import import_module
from importlib.util import find_spec

import lazy_loader


def is_installed(name):
    return find_spec(name.partition(".")[0]) is not None


def optional(name):
    """Import a module. If it is missing, its first use raises ModuleNotFoundError."""
    return import_module(name) if is_installed(name) else lazy_loader.load(name.partition(".")[0])


def require(name):
    """Call this in a test that would hide the ModuleNotFoundError."""
    if not is_installed(name):
        raise ModuleNotFoundError(f"No module named {name!r}")
