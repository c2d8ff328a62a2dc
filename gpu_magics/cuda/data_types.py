"""The number types of CUDA C++, by the names that NumPy and PyTorch give them."""

from typing import NamedTuple


class CType(NamedTuple):
    name: str | None = None
    code: tuple[str, int] | None = None  # the name and the value of its `cudaDataType`
    aliases: str = ""  # other C names, separated by spaces


C_TYPES = {
    "bool": CType("bool"),
    "int8": CType("signed char", ("CUDA_R_8I", 3)),
    "uint8": CType("unsigned char", ("CUDA_R_8U", 8)),
    "int16": CType("short", ("CUDA_R_16I", 20)),
    "uint16": CType("unsigned short", ("CUDA_R_16U", 22)),
    "int32": CType("int", ("CUDA_R_32I", 10)),
    "uint32": CType("unsigned int", ("CUDA_R_32U", 12)),
    "int64": CType("long long", ("CUDA_R_64I", 24), "ptrdiff_t"),
    "uint64": CType("unsigned long long", ("CUDA_R_64U", 26), "size_t"),
    "float8_e4m3fn": CType("__nv_fp8_e4m3", ("CUDA_R_8F_E4M3", 28)),
    "float8_e5m2": CType("__nv_fp8_e5m2", ("CUDA_R_8F_E5M2", 29)),
    "bfloat16": CType("__nv_bfloat16", ("CUDA_R_16BF", 14), "nv_bfloat16 bfloat16"),
    "float16": CType("__half", ("CUDA_R_16F", 2), "half"),
    "float32": CType("float", ("CUDA_R_32F", 0), "cufftReal"),
    "float64": CType("double", ("CUDA_R_64F", 1), "cufftDoubleReal"),
    "complex32": CType(None, ("CUDA_C_16F", 6)),
    "complex64": CType(
        "thrust::complex<float>", ("CUDA_C_32F", 4), "float2 cuComplex cuFloatComplex cufftComplex"
    ),
    "complex128": CType(
        "thrust::complex<double>", ("CUDA_C_64F", 5), "double2 cuDoubleComplex cufftDoubleComplex"
    ),
}
