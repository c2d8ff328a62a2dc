from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu

SET_UP = f"""
import ctypes, subprocess, jax, numpy as np
options = ["-shared", "-Xcompiler=-fPIC", "-std=c++17", "-arch=native", "-w", "-I", jax.ffi.include_dir()]
source = {str(Path(__file__).with_name("jax_call.cu"))!r}
subprocess.run(["nvcc", *options, source, "-o", "call.so"], check=True)
jax.ffi.register_ffi_target("poke", jax.ffi.pycapsule(ctypes.CDLL("./call.so").Poke), platform="CUDA")
call = jax.ffi.ffi_call("poke", jax.ShapeDtypeStruct((8,), "float32"))
near, far = (jax.jit(lambda offset=offset: call(offset=np.int64(offset))) for offset in (0, 2**42))
near().block_until_ready();
"""


def test_a_fault_in_the_middle_of_a_cell_has_its_own_line(fresh_kernel):
    fresh_kernel.run(SET_UP)
    reply = fresh_kernel.attempt("%%cudacheck\na = near()\nb = far()\nreached = True\nc = near()")
    assert (reply.error, "line 3" in reply.message) == ("CudaError", True), reply.traceback + reply.text
    assert fresh_kernel.get("'reached' in globals()") is False
