"""Checks the addresses and shapes that users pass, and reads host memory safely."""

import ctypes
import operator
import os
from typing import Any

import numpy as np

from gpu_magics.errors import BadType, BadValue

_PIPE_BYTES = 4096  # what a pipe holds on every platform


def address_of(pointer: Any, what: str = "an address") -> int:
    """Convert an integer or a ctypes pointer. ctypes gives None for a null pointer."""
    if isinstance(pointer, ctypes.c_void_p | ctypes._Pointer | type(None)):
        return ctypes.cast(pointer, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
    address = _integer(pointer, f"{what} is an integer or a ctypes pointer")
    if not 0 <= address < 2**64:
        raise BadValue(f"{address:#x} is not {what}{restype_hint(address)}")
    return address


def restype_hint(address: int) -> str:
    """Return advice if ctypes may have truncated the address to a C int, as it does by default."""
    truncated = address and -(2**31) <= address < 2**31
    return ". If a C function returned it, set its restype to ctypes.c_void_p" if truncated else ""


def integers(values: Any, what: str) -> tuple[int, ...]:
    """Convert one integer, or a sequence of them, to a tuple."""
    each = values if isinstance(values, tuple | list) else [values]
    return tuple(_integer(value, f"{what} is an integer or a tuple of integers") for value in each)


def shape_of(shape: Any) -> tuple[int, ...]:
    lengths = integers(shape, "a shape")
    if any(length < 0 for length in lengths):
        raise BadValue(f"a length cannot be negative, as in {lengths}")
    return lengths


def _integer(value: Any, rule: str) -> int:
    try:
        return operator.index(value.value if isinstance(value, ctypes._SimpleCData) else value)
    except TypeError:
        raise BadType(f"{rule}, not {type(value).__name__}") from None


def read_host(address: int, nbytes: int) -> np.ndarray | None:
    """Copy host memory, or return None. Through a pipe, a bad address gives an error and not a crash."""
    copied = bytearray()
    reader, writer = os.pipe()
    try:
        while left := min(nbytes - len(copied), _PIPE_BYTES):
            written = os.write(writer, (ctypes.c_char * left).from_address(address + len(copied)))
            copied += os.read(reader, written)
    except OSError:
        return None
    finally:
        os.close(reader)
        os.close(writer)
    return np.frombuffer(copied, np.uint8)
