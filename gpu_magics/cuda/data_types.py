"""The number types of CUDA C++, by the names that NumPy and PyTorch give them."""

from enum import IntEnum
from typing import NamedTuple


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


class CType(NamedTuple):
    name: str | None = None
    code: CudaDataType | None = None
    aliases: str = ""  # other C names, separated by spaces


C_TYPES = {
    "bool": CType("bool"),
    "int8": CType("signed char", CudaDataType.CUDA_R_8I),
    "uint8": CType("unsigned char", CudaDataType.CUDA_R_8U),
    "int16": CType("short", CudaDataType.CUDA_R_16I),
    "uint16": CType("unsigned short", CudaDataType.CUDA_R_16U),
    "int32": CType("int", CudaDataType.CUDA_R_32I),
    "uint32": CType("unsigned int", CudaDataType.CUDA_R_32U),
    "int64": CType("long long", CudaDataType.CUDA_R_64I, "ptrdiff_t"),
    "uint64": CType("unsigned long long", CudaDataType.CUDA_R_64U, "size_t"),
    "float8_e4m3fn": CType("__nv_fp8_e4m3", CudaDataType.CUDA_R_8F_E4M3),
    "float8_e5m2": CType("__nv_fp8_e5m2", CudaDataType.CUDA_R_8F_E5M2),
    "bfloat16": CType("__nv_bfloat16", CudaDataType.CUDA_R_16BF, "nv_bfloat16 bfloat16"),
    "float16": CType("__half", CudaDataType.CUDA_R_16F, "half"),
    "float32": CType("float", CudaDataType.CUDA_R_32F, "cufftReal"),
    "float64": CType("double", CudaDataType.CUDA_R_64F, "cufftDoubleReal"),
    "complex32": CType(None, CudaDataType.CUDA_C_16F),
    "complex64": CType(
        "thrust::complex<float>", CudaDataType.CUDA_C_32F, "float2 cuComplex cuFloatComplex cufftComplex"
    ),
    "complex128": CType(
        "thrust::complex<double>", CudaDataType.CUDA_C_64F, "double2 cuDoubleComplex cufftDoubleComplex"
    ),
}
