"""The small helpers of CUDA utility headers, with their own names and argument order."""

import operator
import sys
from enum import IntEnum
from typing import Any

from gpu_magics import libraries
from gpu_magics.cpp.byte_order import swap_endian
from gpu_magics.cpp.c_types import dtype_of, is_bfloat16
from gpu_magics.cuda.data_types import C_TYPES, CType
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
CudaDataType = IntEnum("CudaDataType", [each.code for each in C_TYPES.values() if each.code])  # type: ignore[misc]


def round_up_division(multiple: int, x: int) -> int:
    """Return ceil(x / multiple). The divisor comes first: `round_up_division(THREADS_PER_BLOCK, n)`."""
    try:
        multiple, x = operator.index(multiple), operator.index(x)
    except TypeError:
        raise BadType(f"round_up_division takes two integers, not {multiple!r} and {x!r}") from None
    if multiple <= 0:
        raise BadValue(f"the first argument is the divisor and must be positive, not {multiple}")
    return -(-x // multiple)


def cuda_data_type(dtype: Any) -> CudaDataType:
    """Return the `cudaDataType`, an int, for a NumPy, PyTorch or JAX dtype or a C name."""
    if (code := _lookup(dtype).code) is None:
        raise BadType(f"there is no cudaDataType for {dtype}")
    return CudaDataType(code[1])


def c_type(dtype: Any) -> str:
    """Return the type's name in device code. Complex types are Thrust's: "thrust::complex<float>"."""
    if (name := _lookup(dtype).name) is None:
        raise BadType(f"there is no CUDA C++ type for {dtype}")
    return name


def _lookup(dtype: Any) -> CType:
    for library in libraries.imported():
        if name := library.name_of_dtype(dtype):
            return C_TYPES.get(name, CType())
    name = "bfloat16" if is_bfloat16(dtype) else str(dtype)
    if name not in C_TYPES and (resolved := dtype_of(dtype)).isnative:
        name = resolved.name
    return C_TYPES.get(name, CType())


def is_little_endian() -> bool:
    """Return whether the host stores a number's lowest byte first. Every CUDA device does."""
    return sys.byteorder == "little"
