"""Recipes for what pickle cannot copy, or would copy so that the fault went away.

A view must stay a view, at its offset: a packed copy would be aligned, and end somewhere else.
"""

import ctypes
import operator
import sys
from importlib import import_module
from typing import Any

Recipe = tuple[Any, ...] | None


class Copier:
    def __init__(self) -> None:
        self._blocks: dict[int, _CuPyBlock] = {}

    def recipe(self, value: Any) -> Recipe:
        """As from `__reduce__`; None where pickle's own way is right."""
        if _is(value, "cupy", "ndarray"):
            owner = value.base if _is(value.base, "cupy", "ndarray") else value
            block = self._blocks.get(id(owner)) or self._blocks.setdefault(id(owner), _CuPyBlock(owner))
            return _cupy_view, (block, value.data.ptr - block.start, value.shape, value.dtype, value.strides)
        if _is(value, "cupy.cuda", "Stream"):
            return type(value), (not value.ptr, value.is_non_blocking)
        if _is(value, "cupy.cuda", "Event") or _is(value, "torch.cuda", "Stream"):
            return type(value), ()
        if _is(value, "torch", "TypedStorage"):
            return _typed_storage, (value._untyped_storage, value.dtype)
        if _is(value, "torch", "UntypedStorage"):
            as_bytes = sys.modules["torch"].empty(0, dtype=sys.modules["torch"].uint8, device=value.device)
            return _storage, (as_bytes.set_(value).cpu().numpy(), value.device)
        if _is(value, "triton", "JITFunction"):
            return _call, ("triton", "jit", value.fn)
        if _is(value, "numba.cuda.cudadrv.devicearray", "DeviceNDArray"):
            return _call, ("numba.cuda", "to_device", value.copy_to_host())
        return _ctypes_type(value) if isinstance(value, type) else _ctypes_object(value)


def _is(value: object, module: str, kind: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), kind, ()))


def _call(module: str, function: str, argument: object) -> object:
    return getattr(import_module(module), function)(argument)


class _CuPyBlock:
    """The bytes that an array spans, without the pool's rounding."""

    def __init__(self, array: Any) -> None:
        reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
        self._array = array
        self._before = sum(reach for reach in reaches if reach < 0) if array.size else 0
        self._size = sum(map(abs, reaches)) + array.itemsize if array.size else 0
        self.start = array.data.ptr + self._before

    def __reduce__(self) -> tuple[Any, ...]:
        import cupy

        with self._array.device as device:
            raw = cupy.ndarray(self._size, "u1", self._array.data + self._before)
            return _cupy_block, (raw.get(), device.id)


def _cupy_block(content: Any, device: int) -> Any:
    import cupy

    with cupy.cuda.Device(device):
        return cupy.asarray(content, blocking=True)


def _cupy_view(block: Any, offset: int, shape: Any, dtype: Any, strides: Any) -> Any:
    import cupy

    with block.device:
        return cupy.ndarray(shape, dtype, block.data + offset, strides if block.size else None)


def _storage(content: Any, device: Any) -> Any:
    import torch

    return torch.tensor(content, device=device).untyped_storage()


def _typed_storage(untyped: Any, dtype: Any) -> Any:
    import torch

    return torch.TypedStorage(wrap_storage=untyped, dtype=dtype, _internal=True)


def _ctypes_type(kind: Any) -> Recipe:
    if kind.__module__ == "ctypes" and hasattr(ctypes, kind.__name__):
        return None
    if issubclass(kind, ctypes._Pointer):
        return ctypes.POINTER, (kind._type_,)
    if issubclass(kind, ctypes.Array):
        return operator.mul, (kind._type_, kind._length_)
    if issubclass(kind, (ctypes.Structure, ctypes.Union)) and kind.__module__ == "__main__":
        body = {name: value for name, value in vars(kind).items() if not _made_by_ctypes(name, value)}
        return _ctypes_record, (kind.__name__, kind.__bases__, body)
    return None


def _made_by_ctypes(name: str, value: object) -> bool:
    return name in ("__dict__", "__weakref__") or type(value).__name__ == "CField"


def _ctypes_record(name: str, bases: tuple[type, ...], body: dict[str, object]) -> Any:
    metaclass: Any = type(bases[0])
    return metaclass(name, bases, body)


def _ctypes_object(value: Any) -> Recipe:
    if isinstance(value, ctypes.CDLL):
        functions = {name: each for name, each in vars(value).items() if _is(each, "ctypes", "_CFuncPtr")}
        return _reopen, (type(value), value._name, {name: _signature(f) for name, f in functions.items()})
    if _is(value, "ctypes", "_CFuncPtr"):
        library = value._objects.get("0") if isinstance(value._objects, dict) else None
        if isinstance(library, ctypes.CDLL):
            return _function, (library, value.__name__, _signature(value))
    return None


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
