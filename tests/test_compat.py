import re
from pathlib import Path

import numpy as np
import pytest

from gpu_magics import compat
from gpu_magics.cpp.c_types import dtype_of


def test_round_up_division_takes_the_divisor_first():
    blocks = [compat.round_up_division(compat.THREADS_PER_BLOCK, n) for n in (0, 1, 256, 257, 2**64 + 1)]
    assert blocks == [0, 1, 1, 2, 2**56 + 1]
    assert compat.round_up_division(np.uint32(4), np.uint32(9)) == 3
    with pytest.raises(ValueError, match="first argument is the divisor"):
        compat.round_up_division(0, 256)
    with pytest.raises(TypeError, match="two integers"):
        compat.round_up_division(256, 1e3)


def test_cores_per_sm():
    known = {
        (2, 0): 32,
        (2, 1): 48,
        (3, 5): 192,
        (6, 0): 64,
        (6, 1): 128,
        (7, 5): 64,
        (8, 0): 64,
        (9, 0): 128,
    }
    assert {capability: compat.cores_per_sm(*capability) for capability in known} == known
    assert compat.cores_per_sm(99, 0) is None


def test_data_types_are_those_of_nvidias_header():
    from cuda.pathfinder import find_nvidia_header_directory

    header = Path(find_nvidia_header_directory("cudart"), "library_types.h").read_text()
    theirs = {name: int(value) for name, value in re.findall(r"(CUDA_[RC]_\w+) *= *(\d+)", header)}
    assert {code.name: code.value for code in compat.CudaDataType}.items() <= theirs.items()


def test_types_of_every_library():
    import ml_dtypes
    import torch

    for dtypes, code, name in [
        (["float", np.float32, torch.float32], "CUDA_R_32F", "float"),
        (["double", float], "CUDA_R_64F", "double"),
        (["float2", np.dtype("c8"), torch.complex64], "CUDA_C_32F", "thrust::complex<float>"),
        ([complex], "CUDA_C_64F", "thrust::complex<double>"),
        (["int", "i4"], "CUDA_R_32I", "int"),
        (["__nv_bfloat16", torch.bfloat16, ml_dtypes.bfloat16], "CUDA_R_16BF", "__nv_bfloat16"),
    ]:
        assert {(compat.cuda_data_type(each).name, compat.c_type(each)) for each in dtypes} == {(code, name)}


@pytest.mark.parametrize("dtype", ["?", *"bBhHiIqQefdFD"])
def test_a_c_type_reads_back(dtype):
    assert dtype_of(compat.c_type(dtype)) == dtype


@pytest.mark.parametrize("unknown", ["float3", ">f4", "U3", "quaternion", None])
def test_an_unknown_type_is_an_error(unknown):
    for function in compat.c_type, compat.cuda_data_type:
        with pytest.raises(TypeError):
            function(unknown)
