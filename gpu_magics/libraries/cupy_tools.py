"""Allocates and shares memory through CuPy. This imports CuPy, so use it only for device work."""

from functools import cache
from types import SimpleNamespace
from typing import Any

from gpu_magics.cuda.presence import needs_extra, require_cuda
from gpu_magics.errors import Unavailable
from gpu_magics.libraries.base import DeviceBuffer
from gpu_magics.libraries.layout import cuda_array_interface


def import_cupy(feature: str) -> Any:
    require_cuda(feature)
    try:
        import cupy
    except ModuleNotFoundError:
        raise Unavailable(f"{feature} {needs_extra()}.") from None
    return cupy


def as_cupy(buffer: DeviceBuffer) -> Any:
    """Return a view that keeps the buffer's owner alive. The buffer's device must be the current one."""
    exporter = SimpleNamespace(__cuda_array_interface__=cuda_array_interface(buffer), owner=buffer.owner)
    return import_cupy("Sharing this array").asarray(exporter)


def allocate_pinned(nbytes: int, flags: int) -> Any:
    cuda = import_cupy("pinned_array").cuda
    return cuda.PinnedMemoryPointer(cuda.PinnedMemory(nbytes, flags), 0) if nbytes else None


def new_kernel_argument(kind: type) -> Any:
    """Make an instance of `kind` that is also a MemoryPointer, because RawKernel takes only CuPy's types."""
    pointer = import_cupy("DeviceVec").cuda.MemoryPointer
    return pointer.__new__(kind if issubclass(kind, pointer) else _subclass(kind, pointer))


@cache
def _subclass(kind: type, pointer: type) -> type:
    # With a MemoryPointer's arithmetic, `vector += 1` would move the address by one byte.
    operators = ("__add__", "__radd__", "__iadd__", "__sub__", "__isub__")
    disabled = dict.fromkeys(operators, lambda *operands: NotImplemented)
    return type(kind.__name__, (kind, pointer), {"__module__": kind.__module__, **disabled})


def point_at(argument: object, array: Any) -> None:
    """Set the address that a kernel receives for an instance from `new_kernel_argument`."""
    type(array.data).__init__(argument, array.data.mem, array.data.ptr - array.data.mem.ptr)
