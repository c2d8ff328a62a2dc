"""Reads a DLPack capsule. NumPy's own reader takes neither device memory nor the narrow floats."""

import ctypes
from typing import Any

import numpy as np

from gpu_magics.errors import BadType
from gpu_magics.libraries import narrow_floats
from gpu_magics.libraries.base import DeviceBuffer
from gpu_magics.libraries.layout import contiguous_steps

_HOST_MEMORY = (1, 3)  # pageable, pinned
_CUDA_MEMORY = (2, 13)  # device, managed
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_TYPES = {(_CODES[each.kind], 8 * each.itemsize): each for each in map(np.dtype, "?bBhHiIqQefdFD")}
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _element(tensor: _Tensor) -> tuple[np.dtype, np.ndarray | None]:
    for name, form in narrow_floats.FORMATS.items():
        if (tensor.code, tensor.bits) == (form.dlpack_code, form.bits):
            return narrow_floats.decoding(name)
    if (tensor.code, tensor.bits) not in _TYPES:
        raise BadType(f"NumPy cannot hold DLPack's type {tensor.code} of {tensor.bits} bits; cast it first")
    return _TYPES[tensor.code, tensor.bits], None


def read(array: Any) -> tuple[DeviceBuffer, bool]:
    """Return the array's buffer, and whether it is on a device. The capsule keeps the memory alive."""
    try:
        try:
            capsule = array.__dlpack__(max_version=(1, 1))
        except TypeError:  # a producer from before DLPack 1.0
            capsule = array.__dlpack__()
    except BufferError as error:
        raise BadType(f"{type(array).__name__} would not share its data: {error}") from None
    name = _capsule_name(capsule)
    tensor = _Tensor.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name])
    if tensor.device_type not in _HOST_MEMORY + _CUDA_MEMORY:
        raise BadType(f"the array is on DLPack's device type {tensor.device_type}, not on CUDA or the host")
    dtype, values = _element(tensor)
    shape = tuple(tensor.shape[: tensor.ndim])
    steps = tensor.strides[: tensor.ndim] if tensor.strides else contiguous_steps(shape)
    strides = tuple(step * dtype.itemsize * tensor.lanes for step in steps)
    if tensor.lanes > 1:
        shape, strides = (*shape, tensor.lanes), (*strides, dtype.itemsize)
    address = tensor.data + tensor.byte_offset
    buffer = DeviceBuffer(address, shape, strides, dtype, tensor.device, (array, capsule), values)
    return buffer, tensor.device_type in _CUDA_MEMORY
