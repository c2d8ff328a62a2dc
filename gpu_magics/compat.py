"""The small helpers of CUDA utility headers, with their own names and argument order."""

import operator
import sys
from enum import IntEnum
from typing import Any

import numpy as np

from gpu_magics.cpp.byte_order import swap_endian
from gpu_magics.cpp.c_types import dtype_of, is_bfloat16
from gpu_magics.cuda.hardware import cores_per_sm
from gpu_magics.errors import BadType, BadValue

__all__ = [
    "THREADS_PER_BLOCK",
    "c_type",
    "cores_per_sm",
    "cuda_data_type",
    "is_little_endian",
    "round_up_division",
    "swap_endian",
]

THREADS_PER_BLOCK = 256


class CudaDataType(IntEnum):
    """The values of `cudaDataType` that an array library has a dtype for."""

    CUDA_R_32F = 0
    CUDA_R_64F = 1
    CUDA_R_16F = 2
    CUDA_R_8I = 3
    CUDA_C_32F = 4
    CUDA_C_64F = 5
    CUDA_C_16F = 6
    CUDA_R_8U = 8
    CUDA_R_32I = 10
    CUDA_R_32U = 12
    CUDA_R_16BF = 14
    CUDA_R_16I = 20
    CUDA_R_16U = 22
    CUDA_R_64I = 24
    CUDA_R_64U = 26
    CUDA_R_8F_E4M3 = 28
    CUDA_R_8F_E5M2 = 29


_TYPES: dict[str, tuple[str | None, CudaDataType | None]] = {
    "bool": ("bool", None),
    "int8": ("signed char", CudaDataType.CUDA_R_8I),
    "uint8": ("unsigned char", CudaDataType.CUDA_R_8U),
    "int16": ("short", CudaDataType.CUDA_R_16I),
    "uint16": ("unsigned short", CudaDataType.CUDA_R_16U),
    "int32": ("int", CudaDataType.CUDA_R_32I),
    "uint32": ("unsigned int", CudaDataType.CUDA_R_32U),
    "int64": ("long long", CudaDataType.CUDA_R_64I),
    "uint64": ("unsigned long long", CudaDataType.CUDA_R_64U),
    "float8_e4m3fn": ("__nv_fp8_e4m3", CudaDataType.CUDA_R_8F_E4M3),
    "float8_e5m2": ("__nv_fp8_e5m2", CudaDataType.CUDA_R_8F_E5M2),
    "bfloat16": ("__nv_bfloat16", CudaDataType.CUDA_R_16BF),
    "float16": ("__half", CudaDataType.CUDA_R_16F),
    "float32": ("float", CudaDataType.CUDA_R_32F),
    "float64": ("double", CudaDataType.CUDA_R_64F),
    "complex32": (None, CudaDataType.CUDA_C_16F),
    "complex64": ("thrust::complex<float>", CudaDataType.CUDA_C_32F),
    "complex128": ("thrust::complex<double>", CudaDataType.CUDA_C_64F),
}


def round_up_division(multiple: int, x: int) -> int:
    """ceil(x / multiple), exactly. The divisor comes first: `round_up_division(THREADS_PER_BLOCK, n)`."""
    try:
        multiple, x = operator.index(multiple), operator.index(x)
    except TypeError:
        raise BadType(f"round_up_division takes two integers, not {multiple!r} and {x!r}") from None
    if multiple <= 0:
        raise BadValue(f"the first argument is the divisor and must be positive, not {multiple}")
    return -(-x // multiple)


def cuda_data_type(dtype: Any) -> CudaDataType:
    """The `cudaDataType`, an int, for a NumPy, PyTorch or JAX dtype or a C name."""
    _, code = _lookup(dtype)
    if code is None:
        raise BadType(f"there is no cudaDataType for {dtype}")
    return code


def c_type(dtype: Any) -> str:
    """The type as device code spells it. Complex types are Thrust's: "thrust::complex<float>"."""
    name, _ = _lookup(dtype)
    if name is None:
        raise BadType(f"there is no CUDA C++ type for {dtype}")
    return name


def _lookup(dtype: Any) -> tuple[str | None, CudaDataType | None]:
    name = "bfloat16" if is_bfloat16(dtype) else str(dtype)
    if name.startswith("torch."):
        name = name.removeprefix("torch.")
    elif name not in _TYPES:
        resolved: np.dtype[Any] = dtype_of(dtype)
        name = resolved.name if resolved.isnative else ""
    return _TYPES.get(name, (None, None))


def is_little_endian() -> bool:
    """Whether the host stores a number's lowest byte first. Every CUDA device does."""
    return sys.byteorder == "little"
