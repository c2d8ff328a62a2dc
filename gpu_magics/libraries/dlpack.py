"""Reads a DLPack capsule. NumPy's own reader takes neither device memory nor the narrow floats."""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_magics.errors import BadType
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


class _Format(NamedTuple):
    bits: int
    mantissa: int
    bias: int
    special: str  # which patterns are not numbers: "ieee", "all ones" or "minus zero"
    signed: bool = True


_NARROW_FLOATS = {
    4: _Format(16, 7, 127, "ieee"),  # bfloat16
    7: _Format(8, 4, 3, "ieee"),  # e3m4
    8: _Format(8, 3, 7, "ieee"),  # e4m3
    9: _Format(8, 3, 11, "minus zero"),  # e4m3b11fnuz
    10: _Format(8, 3, 7, "all ones"),  # e4m3fn
    11: _Format(8, 3, 8, "minus zero"),  # e4m3fnuz
    12: _Format(8, 2, 15, "ieee"),  # e5m2
    13: _Format(8, 2, 16, "minus zero"),  # e5m2fnuz
    14: _Format(8, 0, 127, "all ones", signed=False),  # e8m0fnu
}


@cache
def narrow_float_values(code: int) -> NDArray[np.float32]:
    """The value of each bit pattern of the type that DLPack numbers `code`."""
    form = _NARROW_FLOATS[code]
    magnitudes = np.arange(2 ** (form.bits - form.signed))
    exponent, fraction = np.divmod(magnitudes, 2**form.mantissa)
    normal = (exponent > 0) | (form.mantissa == 0)
    values = np.ldexp(normal + fraction / 2**form.mantissa, np.where(normal, exponent, 1) - form.bias)
    if form.special == "ieee":
        values = np.where(exponent < exponent[-1], values, np.where(fraction, np.nan, np.inf))
    elif form.special == "all ones":
        values[-1] = np.nan
    if form.signed:
        values = np.concatenate([values, -values])
    if form.special == "minus zero":
        values[len(magnitudes)] = np.nan
    return np.asarray(values, np.float32)


def _element(tensor: _Tensor) -> tuple[np.dtype[Any], NDArray[Any] | None]:
    if tensor.code in _NARROW_FLOATS and tensor.bits == _NARROW_FLOATS[tensor.code].bits:
        return np.dtype(f"u{tensor.bits // 8}"), narrow_float_values(tensor.code)
    if (tensor.code, tensor.bits) not in _TYPES:
        raise BadType(f"NumPy cannot hold DLPack's type {tensor.code} of {tensor.bits} bits; cast it first")
    return _TYPES[tensor.code, tensor.bits], None


def read(array: Any) -> tuple[DeviceBuffer, bool]:
    """Where the elements lie, and whether that is on a device. The capsule stays unused, as their owner."""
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
