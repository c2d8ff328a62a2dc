"""The protocols through which other libraries use a `DeviceVec` or a `PointerView`."""

import ctypes
from math import prod
from typing import Any

import numpy as np

from gpu_magics.arrays.frames.convert import to_numpy
from gpu_magics.arrays.reading.transfer import context_of
from gpu_magics.errors import BadType, BadValue
from gpu_magics.libraries.base import DeviceBuffer
from gpu_magics.libraries.cupy_tools import as_cupy
from gpu_magics.libraries.layout import cuda_array_interface, value_dtype
from gpu_magics.libraries.own_library import OwnArray

_DLPACK_CUDA = 2


class Exported(OwnArray):
    _layout: DeviceBuffer

    def _buffer(self) -> DeviceBuffer:
        return self._layout

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def dtype(self) -> np.dtype:
        return value_dtype(self._layout)

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._layout.dtype.itemsize

    @property
    def ptr(self) -> int:
        """The device address of the first element."""
        return self._layout.address

    def __len__(self) -> int:
        if not self.shape:
            raise BadType("a single element has no length")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Copy to the host. Without this, NumPy would see one Python object, or read each element alone."""
        if copy is False:
            raise BadValue("NumPy cannot read device memory without a copy")
        return np.asarray(to_numpy(self), dtype)

    @property
    def _as_parameter_(self) -> Any:
        # A typed pointer is accepted as both POINTER(c_float) and c_void_p in a function's argtypes.
        buffer = self._buffer()
        if buffer.dtype.kind not in "biuf" or buffer.dtype == np.float16:
            return ctypes.c_void_p(buffer.address)
        return ctypes.cast(buffer.address, ctypes.POINTER(np.ctypeslib.as_ctypes_type(buffer.dtype)))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._layout.values is not None:
            raise AttributeError("the CUDA array interface has no name for bfloat16")
        return cuda_array_interface(self._buffer())

    def __dlpack__(self, **options: Any) -> Any:
        if self._layout.values is not None or self.dtype.kind not in "biufc":
            raise BufferError("only numbers of NumPy's own types can use DLPack; use to_numpy()")
        buffer = self._buffer()
        with context_of(buffer):
            return as_cupy(buffer).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self._layout.device

    def _summary(self) -> str:
        dtype, device = self._facts().dtype, self._layout.device
        return f"shape={self.shape}, dtype={dtype}, device={device}, ptr={self.ptr:#x}"
