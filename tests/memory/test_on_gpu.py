"""Real allocations in a real kernel. Other processes may share the card, so only ours is judged."""

import re

import pytest

from tests.support.kernel import Kernel
from tests.support.optional import require

pytestmark = pytest.mark.gpu
MIB, GIB = 2**20, 2**30

SET_UP = """
import gc, cupy as cp, pandas as pd
from tests.support.optional import is_installed, optional
torch, jax, jnp = map(optional, ("torch", "jax", "jax.numpy"))
from gpu_magics import memory_report, memory_state, release_memory, track_memory
MIB, GIB = 2**20, 2**30
cp.ones(1, "f4").sum(), is_installed("torch") and torch.ones(1, device="cuda")
def entry(owner, kind):
    ledger = memory_report().ledger
    return int(ledger.bytes[(ledger.owner == owner) & (ledger.kind == kind)].sum())
def rows():
    return {row["name"]: row for row in memory_report().variables.to_dict("records")}
jax_before_use = "JAX" in repr(memory_report()), is_installed("jax") and len(jax._src.xla_bridge._backends)
gc.collect(), gc.freeze()  # or every release would walk the three frameworks
kept = {*globals(), "kept"}
"""
CLEAN_UP = """
for name in {name for name in globals() if name[0] != "_"} - kept:
    globals().pop(name, None)
%gpumem -q --release all
"""


@pytest.fixture(scope="module")
def shared():
    # JAX preallocates, as it does for users, but only a little.
    with Kernel(XLA_PYTHON_CLIENT_PREALLOCATE="true", XLA_PYTHON_CLIENT_MEM_FRACTION="0.02") as started:
        started.run(SET_UP)
        yield started


@pytest.fixture
def gpu(shared):
    yield shared
    shared.run(CLEAN_UP)


def release(gpu, what=""):
    text = gpu.run(f"%gpumem -v r --release {what}").text
    return gpu.get("r.freed"), text


def test_jax_is_not_started_and_then_shows_as_preallocated(gpu):
    assert gpu.get("jax_before_use") == (False, 0)
    text = gpu.run("j = jnp.ones(1000).block_until_ready()\n%gpumem").text
    assert 4000 <= gpu.get("entry('JAX', 'in use')") < 8192
    assert gpu.get("entry('JAX', 'preallocated')") > 100 * MIB
    assert "XLA_PYTHON_CLIENT_PREALLOCATE=false" in text


def test_three_libraries_add_up(gpu):
    before = gpu.get("[entry(name, 'in use') for name in ('CuPy', 'PyTorch', 'JAX')]")
    gpu.run("""
        c = cp.empty(300 * MIB, "u1")
        t = torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
        j = jnp.zeros(100 * MIB, "uint8").block_until_ready()
        report = memory_report()
    """)
    after = gpu.get("[entry(name, 'in use') for name in ('CuPy', 'PyTorch', 'JAX')]")
    assert [now - then for then, now in zip(before, after, strict=True)] == pytest.approx(
        [300 * MIB, 200 * MIB, 100 * MIB], abs=MIB
    )
    assert gpu.get("int(report.ledger.bytes.sum())") == gpu.get("int(report.devices.used[0])")
    assert gpu.get("{name: row['bytes'] // MIB for name, row in rows().items()}") == {
        "c": 300,
        "t": 200,
        "j": 100,
    }
    assert gpu.get("memory_state().total") == gpu.get("cp.cuda.runtime.memGetInfo()[1]")


def test_the_output_history_is_named_and_released(gpu):
    gpu.run('x = cp.ones(2**28, "f4")')
    shown = gpu.run("x").number
    gpu.run("del x")
    assert f"1.00 GiB is held only by `Out[{shown}]` and `_`" in gpu.run("%gpumem").text
    freed, text = release(gpu)
    assert freed < 64 * MIB
    assert "--release outputs" in text
    assert release(gpu, "outputs")[0] == pytest.approx(GIB, abs=8 * MIB)
    gpu.run("41")
    assert gpu.get("_") == 41


def test_a_failed_functions_local_is_named_and_released(gpu):
    require("torch")
    gpu.attempt("def step():\n    big = torch.empty(2**28, device='cuda')\n    1 / 0\nstep()")
    assert re.search(r"step.<locals>.big +1.00 GiB.*the last exception", gpu.run("%gpumem").text)
    freed, text = release(gpu, "errors")
    assert freed == pytest.approx(GIB, abs=8 * MIB)
    assert "%debug" in text


def test_a_small_array_pins_a_large_block(gpu):
    gpu.run("cp.empty(4 * GIB, 'u1');")
    gpu.run("small = cp.empty(MIB, 'u1')")
    freed, text = release(gpu)
    assert freed < 8 * MIB
    assert "4.00 GiB stays in CuPy's pool" in text
    assert "`small`" in text
    gpu.run("del small")
    assert release(gpu)[0] == pytest.approx(4 * GIB, abs=8 * MIB)


def test_fft_plans_have_a_row_and_are_cleared_before_the_pool(gpu):
    gpu.run("from cupyx.scipy.fft import fft")  # from CuPy 14.3, the plans of `cp.fft.fft` keep no work area
    gpu.run("fft(cp.empty(2**24, 'c8'));\nfft(cp.empty(1_000_003, 'c8'));")
    plans = gpu.get("entry('CuPy', 'FFT plans')")
    assert plans == gpu.get("cp.fft.config.get_plan_cache().get_curr_memsize()") > MIB
    freed, text = release(gpu)
    assert freed >= plans
    assert "FFT plans" in text
    assert gpu.get("cp.get_default_memory_pool().total_bytes()") == 0


def test_views_and_borrowed_memory_count_once(gpu):
    gpu.run("""
        from numba import cuda
        from gpu_magics import DeviceVec
        part = cp.empty(64 * MIB, "u1")[100:200]
        lent = torch.from_dlpack(part)
        wrapped = cuda.as_cuda_array(part)
        own = cuda.device_array(32 * MIB, "u1")
        half = own[: 16 * MIB]
        vec = DeviceVec.empty(8 * MIB, "u1")
        sparse = torch.sparse_coo_tensor([[0, 1]], [1.0, 2.0], (10**9,), device="cuda")
    """)
    found = gpu.get("{name: (row['bytes'], row['aliases']) for name, row in rows().items()}")
    assert found.pop("sparse")[0] < 4096
    assert found == {
        "part": (64 * MIB, ("lent", "wrapped")),
        "own": (32 * MIB, ("half",)),
        "vec": (8 * MIB, ()),
    }
    assert gpu.get("entry('Numba', 'in use')") == 32 * MIB
    gpu.run("del own, half")
    assert release(gpu)[0] >= 32 * MIB


def test_custom_and_async_pools(gpu):
    gpu.run("""
        pool = cp.cuda.MemoryPool()
        with cp.cuda.using_allocator(pool.malloc):
            a = cp.empty(64 * MIB, "u1")
        with cp.cuda.using_allocator(cp.cuda.MemoryAsyncPool().malloc):
            b = cp.empty(128 * MIB, "u1")
    """)
    assert gpu.get("[entry('CuPy custom', 'in use'), entry('CuPy async', 'in use')]") == [64 * MIB, 128 * MIB]
    gpu.run("del a")
    assert gpu.get("entry('CuPy custom', 'cached')") == 64 * MIB
    gpu.run("del b")
    assert release(gpu)[0] >= 192 * MIB


def test_a_model_and_its_optimizer_get_a_row_each(gpu):
    text = gpu.run("""
        model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(20))).cuda()
        opt = torch.optim.Adam(model.parameters())
        model(torch.ones(4, 512, device="cuda")).sum().backward()
        opt.step()
        %gpumem
    """).text
    assert re.search(r"^model +40.1 MiB +80 arrays", text, re.M)
    assert re.search(r"^opt +40.1 MiB +80 arrays", text, re.M)


def test_out_of_memory_in_a_training_loop_names_the_graph(gpu):
    require("torch")
    reply = gpu.attempt("""
        weight = torch.ones(2**25, device="cuda", requires_grad=True)
        for size in (1, 2**50):
            out = (weight * 2).sin().cos()
            loss = out.sum()
            torch.empty(size, dtype=torch.uint8, device="cuda")
    """)
    assert reply.error == "OutOfMemoryError"
    assert "PyTorch asked for 1.00 PiB" in reply.text
    assert "autograd graph of at least 384 MiB: `del loss, out`" in reply.text
    assert [message["msg_type"] for message in reply.messages][-2:] == ["error", "display_data"]
    before = gpu.get("torch.cuda.memory_allocated()")
    gpu.run("del loss, out")
    assert before - gpu.get("torch.cuda.memory_allocated()") == pytest.approx(384 * MIB, abs=MIB)


@pytest.mark.parametrize(
    ("library", "cell"),
    [
        ("CuPy", "cp.empty(2**40, 'u1')"),
        ("Numba", "from numba import cuda; cuda.device_array(2**40, 'u1')"),
    ],
)
def test_out_of_memory_says_what_was_asked_for(gpu, library, cell):
    assert f"{library} asked for 1.00 TiB" in gpu.attempt(cell).text


def test_a_pools_limit_is_named_unless_the_panel_is_off(gpu):
    cell = "cp.empty(GIB, 'u1')"
    gpu.run("x = cp.empty(64 * MIB, 'u1'); cp.get_default_memory_pool().set_limit(GIB)")
    explained = gpu.attempt(cell)
    gpu.run("%config GpuMagics.out_of_memory_panel = False")
    silent = gpu.attempt(cell)
    gpu.run("%config GpuMagics.out_of_memory_panel = True\ncp.get_default_memory_pool().set_limit(0)")
    assert "CuPy's own limit of 1.00 GiB refused it." in explained.text
    assert "\n`del x` frees 64.0 MiB." in explained.text
    assert (silent.error, silent.displays) == ("OutOfMemoryError", [])


@pytest.mark.parametrize("temporary", ["cp.empty(GIB, 'u1')", "torch.empty(GIB // 4, device='cuda')"])
def test_a_short_lived_temporary_is_seen_exactly(gpu, temporary):
    gpu.run(f"""
        {temporary.replace("GIB", "2 * GIB")}
        release_memory()
        with track_memory() as outer:
            {temporary}
            with track_memory() as inner:
                {temporary.replace("GIB", "MIB")}
    """)
    assert gpu.get("(outer.delta, outer.peak_increase, outer.exact)") == (0, GIB, True)
    assert gpu.get("(inner.delta, inner.peak_increase, inner.exact)") == (0, MIB, True)
    assert 0 < gpu.get("outer.headroom") < gpu.get("memory_state().total") - GIB


def test_lines_and_two_libraries_at_once(gpu):
    require("torch")
    reply = gpu.attempt("""
        %%gpumem --lines -v usage
        a = cp.empty(64 * MIB, "u1")
        size = torch.empty(32 * MIB, device="cuda").numel()
        del a
        1 / 0
    """)
    assert reply.error == "ZeroDivisionError"
    assert "peak +192 MiB" in reply.text
    lines = gpu.get("usage.lines[['line', 'delta', 'peak_increase']].values.tolist()")
    assert lines == [[2, 64 * MIB, 64 * MIB], [3, 0, 128 * MIB], [4, -64 * MIB, 0], [5, 0, 0]]
    text = gpu.run("%%gpumem -v usage\ncp.empty(64 * MIB, 'u1')\ntorch.empty(32 * MIB, device='cuda');").text
    assert "peak at most +192 MiB" in text
    assert gpu.get("usage.exact") is False


def test_a_peak_on_another_thread_is_not_called_exact(gpu):
    gpu.run("""
        from concurrent.futures import ThreadPoolExecutor
        with track_memory() as usage, ThreadPoolExecutor() as threads:
            threads.submit(lambda: cp.empty(GIB, "u1").size).result()
    """)
    assert gpu.get("usage.exact") is False


def test_watch_leaves_pytorchs_peak_alone(gpu):
    gpu.run("torch.empty(GIB // 4, device='cuda');\n%gpumem --watch on")
    text = gpu.run("leak = cp.empty(64 * MIB, 'u1')").text
    gpu.run("%gpumem --watch off")
    assert "+64.0 MiB, peak +64.0 MiB (pools only)" in text
    assert gpu.get("torch.cuda.max_memory_allocated()") >= GIB


def test_a_graph_capture_survives_looking_and_refuses_a_release(fresh_kernel):
    """It needs a kernel without JAX. Seconds after JAX starts, a thread of its own can ruin any capture."""
    reply = fresh_kernel.run("""
        import time, cupy, torch
        from gpu_magics import memory_report, release_memory, track_memory
        pool = cupy.cuda.MemoryAsyncPool()
        held = [cupy.fft.fft(cupy.ones(99)), cupy.ndarray(4, memptr=pool.malloc(64))]
        x, graph, refused = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph(), ""
        with track_memory(lines=True), torch.cuda.graph(graph):
            x += 1
            memory_report()
            time.sleep(0.05)
            try:
                release_memory()
            except RuntimeError as error:
                refused = str(error)
        graph.replay()
        print(x[0].item(), refused)
    """)
    assert reply.stdout.startswith("2.0 memory cannot be released during a CUDA graph capture")


def test_looking_starts_no_cuda_and_survives_a_fatal_error(fresh_kernel):
    fresh_kernel.run("""
        %gpumem
        %gpumem --brief
        %gpumem --release all
        import ctypes, os, sys, time
        assert not {"cupy", "torch", "jax", "pandas"} & set(sys.modules)
        import cupy as cp, pynvml
        %cudacheck
        %gpumem --live
        time.sleep(0.3)
        listed = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
        assert os.getpid() not in [process.pid for process in listed]
        not_initialised = 3
        assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) == not_initialised
    """)
    assert "This process holds none" in fresh_kernel.run("%%gpumem\n%gpumem").text
    assert (
        fresh_kernel.run("""
        if (child := os.fork()) == 0:
            try:
                os._exit(int(cp.arange(3).get()[2]) + 5)
            finally:
                os._exit(1)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """).stdout
        == "7\n"
    )
    fresh_kernel.attempt("""
        x = cp.empty(2**26, "u1")
        cp.RawKernel('extern "C" __global__ void fault(int* p) { *p = 1; }', "fault")((1,), (1,), (0,))
        cp.cuda.runtime.deviceSynchronize()
    """)
    assert re.search(r"^x +64.0 MiB", fresh_kernel.run("%gpumem").text, re.M)
    assert "restarting the kernel" in fresh_kernel.run("%gpumem --release").text
    assert "no change" in fresh_kernel.run("%%gpumem\npass").text
