"""Times that a simpler method would get wrong, on a real GPU."""

import subprocess
import sys

import pytest

from tests.checks.faulty_kernels import build_library
from tests.gallery.programs import stencil
from tests.support.child import environment, run_python
from tests.support.kernel import Kernel

SET_UP = """
import time, cupy as cp, gpu_magics as gm
from cuda.bindings import driver
from tests.support.optional import optional
from tests.support.spin import spin
torch = optional('torch')
x = cp.zeros(4096, "f4")
x += 1
spin(0)
"""
NEEDS_REGISTERS = r"""
extern "C" __global__ void mix(float* x) {
    float a[64];
    #pragma unroll
    for (int i = 0; i < 64; i++) a[i] = x[i * 32 + threadIdx.x];
    for (int turn = 0; turn < min(x[0], 4.0f); turn++) {
        #pragma unroll
        for (int i = 0; i < 64; i++) a[i] = a[i] * a[(i + 7) % 64] + 1;
    }
    #pragma unroll
    for (int i = 0; i < 64; i++) x[i * 32 + threadIdx.x] = a[i];
}
"""
TRITON = """
import triton, triton.language as tl
@triton.jit
def stamp(data, BLOCK: tl.constexpr):
    tl.store(data + tl.arange(0, BLOCK), 1.0)
"""
OTHER_PROCESS = """
import time, cupy
from tests.support.spin import spin
spin(0)
print(flush=True)
deadline = time.monotonic() + 20
while time.monotonic() < deadline:
    spin(0.005)
    cupy.cuda.Device().synchronize()
"""


@pytest.fixture(scope="module")
def gpu():
    with Kernel() as kernel:
        kernel.run(SET_UP)
        yield kernel


@pytest.mark.gpu
def test_two_builds_get_two_rows_with_the_drivers_spills(gpu):
    gpu.run(f"""
        code = {NEEDS_REGISTERS!r}
        builds = [cp.RawKernel(code, "mix", options=each) for each in ((), ("--maxrregcount=32",))]
        with gm.profile() as p:
            for build in builds * 2:
                build((1,), (32,), (x,))
    """)
    # The driver reserves local memory in steps of 16 bytes.
    theirs = gpu.get(
        "sorted(['mix', 2, each.num_regs, -(-each.local_size_bytes // 16) * 16] for each in builds)"
    )
    assert gpu.get("sorted(p.kernels[['name', 'calls', 'registers', 'spills']].values.tolist())") == theirs
    assert theirs[0][-1] > 0


@pytest.mark.gpu
def test_two_triton_specialisations_get_two_rows(gpu):
    gpu.run(TRITON)
    gpu.run("t = torch.zeros(4096, device='cuda')")
    gpu.run("%%cudatime --profile -v p\nfor block in 128, 256, 128:\n    stamp[(1,)](t, block)")
    assert gpu.get("sorted(p.kernels[['name', 'calls']].values.tolist())") == [["stamp", 1], ["stamp", 2]]


@pytest.mark.gpu
def test_occupancy_under_a_carveout_agrees_with_the_driver(gpu):
    gpu.run("""
        carved, pairs = cp.RawKernel('extern "C" __global__ void carved() {}', "carved"), []
        threads_per_sm = cp.cuda.Device().attributes["MaxThreadsPerMultiProcessor"]
        for carved.preferred_shared_memory_carveout in 0, 10, 50:
            with gm.profile() as p:
                carved((1,), (128,), (), shared_mem=16384)
            blocks = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(carved.kernel.ptr, 128, 16384)[1]
            pairs.append((float(p.kernels.occupancy[0]), blocks * 128 / threads_per_sm))
    """)
    assert all(ours == theirs for ours, theirs in gpu.get("pairs"))
    assert "`spin` cannot fill the GPU: it has 1 block" in gpu.run("%cudatime --profile spin(1e-4)").text


@pytest.mark.gpu
def test_a_profile_marks_a_stencil_with_many_short_blocks(gpu):
    program = stencil()
    gpu.run(f"{program.setup}\n{program.cell}")
    assert "`stencil`, marked ≤, may be too high" in gpu.run(f"%%cudatime --profile\n{program.cell}").text


@pytest.mark.gpu
def test_a_cpp_launch_that_fails_unchecked_gives_no_time(gpu, tmp_path):
    gpu.run(f"import ctypes; lib = ctypes.CDLL({build_library(tmp_path)!r}); lib.launch(32);")
    reply = gpu.attempt("%cudatime --bench -n 9 --bytes 4096 lib.launch(2048)")
    assert (reply.error, reply.displays, "from cudaLaunchKernel" in reply.message) == ("CudaError", [], True)
    assert gpu.run("%cudatime --profile lib.launch(2048)").text.startswith("A launch failed")


@pytest.mark.gpu
def test_beside_a_busy_process_elapsed_time_covers_the_host_and_says_why_it_is_long(gpu):
    command = [sys.executable, "-c", OTHER_PROCESS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as other:
        try:
            other.stdout.readline()
            for flags in ["", "--profile", "--bench -n 5"] * 3:
                text = gpu.run(f"%cudatime {flags} -v t time.sleep(.001); x + 1;").text
                assert (gpu.get("t.elapsed") >= 0.001, "was shared with" in text) == (True, True)
        finally:
            other.kill()


@pytest.mark.gpu
@pytest.mark.parametrize("block", ["gm.profile()", "gm.checked()", "gm.track_memory()"])
def test_torch_profiler_works_inside_our_blocks(gpu, block):
    gpu.run(f"""
        with {block} as ours:
            spin(1e-4)
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as theirs:
                time.sleep(0.01), spin(1e-4), torch.cuda.synchronize(), time.sleep(0.01)
    """)
    assert gpu.get("[each.count for each in theirs.key_averages() if each.key == 'spin']") == [1]
    assert "torch.profiler started" in gpu.get("repr(ours)")


@pytest.mark.whole_gpu
def test_a_card_with_3_mib_free_is_still_read_and_a_profile_names_the_lack():
    child = run_python("""
        import cupy as cp, numpy as np, gpu_magics as gm
        from cuda.bindings import driver

        host = np.random.default_rng(0).random(2**23, "f4")
        x, size = cp.asarray(host), 2**36
        while size >= 2**21:
            if driver.cuMemGetInfo()[1] - size < 2**21 or driver.cuMemAlloc(size)[0]:
                size //= 2
        assert driver.cuMemGetInfo()[1] < 2**23
        assert np.array_equal(gm.to_frame(x)["value"], host)
        assert gm.describe(x)["max"] == host.max()
        assert gm.compare(x, host)
        with gm.profile() as p:
            x.get()
        print(p)
    """)
    assert "of memory free, and tracing needs about" in child.stdout
