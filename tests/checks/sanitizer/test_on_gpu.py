"""What the planted faults do not show of --sanitize: how device arrays arrive."""

import pytest

from tests.checks.faulty_kernels import CUPY

pytestmark = pytest.mark.gpu


def test_failed_calls_and_an_abort(fresh_kernel, faulty_library):
    fresh_kernel.run(f"import ctypes, os; lib = ctypes.CDLL({faulty_library!r})")
    body = "lib.allocate_with_retry()\nlib.launch(4096)\nlib.poll_until_done()\nos.abort()"
    print(fresh_kernel.run(f"%%cudacheck --sanitize --warn -v r\n{body}").text)
    assert fresh_kernel.get("[(e.call, e.line) for e in r.errors]") == [("cudaLaunchKernel", 3), (None, 5)]
    assert fresh_kernel.get("r.errors[1].name") == "Aborted"


def test_views_arrive_as_views_and_the_notebook_keeps_its_values(kernel):
    kernel.run(CUPY)
    kernel.run("""
        grid = cp.arange(12.0).reshape(3, 4)
        column, backwards, nothing, odd = grid[:, 1], grid[::-1].T, cp.zeros((0, 3)), x[1:]
        stream = cp.cuda.Stream(non_blocking=True)
    """)
    reply = kernel.run("""
        %%cudacheck --warn --sanitize -v r
        with stream:
            column[...] = -1
            print(grid[0].tolist(), backwards[:2].tolist(), nothing.shape)
        wide((1,), (8,), (odd,))
    """)
    print(reply.text)
    assert reply.stdout == "[0.0, -1.0, 2.0, 3.0] [[8.0, 4.0, 0.0], [-1.0, -1.0, -1.0]] (0, 3)\n"
    assert "misaligned" in reply.text
    assert kernel.get("[(e.kernel, e.line, e.fatal) for e in r.errors]") == [("wide", 5, False)]
    assert kernel.get("grid[0].tolist()") == [0, 1, 2, 3]


STATEFUL = """
import cupy as cp
module = cp.RawModule(code='''
__constant__ int count;
extern "C" __global__ void fill(float* data) {
    extern __shared__ float tile[];
    for (int i = threadIdx.x; i < count; i += blockDim.x) data[i] = tile[0] = 1;
}''')
fill, data = module.get_function("fill"), cp.zeros(100, "f4")
fill.max_dynamic_shared_size_bytes = 60_000
cp.ndarray(1, "i4", module.get_global("count"))[...] = 101
"""


def test_a_constant_and_a_kernels_setting_arrive_too(fresh_kernel):
    fresh_kernel.run(STATEFUL)
    text = fresh_kernel.run(
        "%%cudacheck --warn --sanitize -v r\nfill((1,), (32,), (data,), shared_mem=60_000)"
    ).text
    assert fresh_kernel.get("[e.name for e in r.errors]") == ["Invalid __global__ write of size 4 bytes"], (
        text
    )
