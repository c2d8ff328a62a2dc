import pytest

pytestmark = pytest.mark.gpu

SET_UP = """
import jax
from jax.experimental import pallas
from jax.experimental.pallas import triton

def store(offsets, out):
    out[offsets[0]] = 1.0

shape = jax.ShapeDtypeStruct((8,), "float32")
poke = jax.jit(pallas.pallas_call(store, out_shape=shape, compiler_params=triton.CompilerParams()))
near, far = (jax.numpy.array([offset], "int32") for offset in (0, 2**31 - 1))
poke(near).block_until_ready();
"""


def test_a_fault_in_the_middle_of_a_cell_has_its_own_line(fresh_kernel):
    fresh_kernel.run(SET_UP)
    reply = fresh_kernel.attempt("%%cudacheck\na = poke(near)\nb = poke(far)\nreached = True\nc = poke(near)")
    assert (reply.error, "line 3" in reply.message) == ("CudaError", True), reply.traceback + reply.text
    assert fresh_kernel.get("'reached' in globals()") is False
