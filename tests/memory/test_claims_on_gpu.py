"""Peaks, sizes and advice that a simpler method would get wrong, on a real GPU."""

import re

import pytest

from tests.support.kernel import Kernel

pytestmark = pytest.mark.gpu
MIB, GIB = 2**20, 2**30

SET_UP = """
import cupy as cp, gpu_magics as gm
from cuda.bindings import runtime
from tests.support.optional import is_installed, optional
torch = optional("torch")
MIB, GIB = 2**20, 2**30
def tensor(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")
def ledger():
    return {(row.owner, row.kind): int(row.bytes) for row in gm.memory_report().ledger.dropna().itertuples()}
def sizes():
    return {row["name"]: row["bytes"] for row in gm.memory_report().variables.to_dict("records")}
is_installed("torch") and tensor(1).fill_(1), cp.empty(1)
kept = {*globals(), "kept"}
"""
CLEAN_UP = """
for name in {name for name in globals() if name[0] != "_"} - kept:
    globals().pop(name, None)
%gpumem -q --release all
"""
CAPTURE = """
g, x = torch.cuda.CUDAGraph(), torch.ones(1024, device="cuda")
with torch.cuda.graph(g):
    x += tensor(GIB).fill_(1)[:1024]
"""
CHURN = """
for _ in range(100):
    tensor(64 * MIB).fill_(1)
    torch.cuda.empty_cache()
    turns += 1
"""
COMPILE = """
torch._inductor.config.compile_threads = 1
compiled = torch.compile(lambda x: (x @ x.T).relu() @ x, mode="reduce-overhead")
for _ in range(3):
    compiled(torch.ones(16384, 8, device="cuda"))
del compiled
"""


@pytest.fixture(scope="module")
def shared():
    with Kernel(XLA_PYTHON_CLIENT_PREALLOCATE="true", XLA_PYTHON_CLIENT_MEM_FRACTION="0.02") as kernel:
        kernel.run(SET_UP)
        yield kernel


@pytest.fixture
def gpu(shared):
    shared.run(CLEAN_UP)
    return shared


@pytest.mark.parametrize("reset", ["torch.cuda", "torch.accelerator"])
def test_a_loop_that_resets_the_peak_itself_loses_none(gpu, reset):
    reply = gpu.run(f"""
        %%gpumem -v usage
        theirs = []
        for size in GIB, 4 * MIB:
            {reset}.reset_peak_memory_stats()
            tensor(size)
            theirs.append(torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated())
    """)
    assert gpu.get("(usage.peak_increase, usage.exact, theirs)") == (GIB, True, [GIB, 4 * MIB]), reply.text


@pytest.mark.parametrize(
    "cell",
    [
        "runtime.cudaFree(runtime.cudaMalloc(GIB)[1])",
        "runtime.cudaFreeAsync(runtime.cudaMallocAsync(GIB, 0)[1], 0); runtime.cudaDeviceSynchronize()",
    ],
)
def test_a_short_allocation_from_the_driver_is_the_exact_peak(gpu, cell):
    text = gpu.run(f"%%gpumem -v usage\n{cell}").text
    assert gpu.get("(usage.peak_increase, usage.exact)") == (GIB, True), text


@pytest.mark.parametrize(
    "cell",
    [
        "tensor(GIB); torch.cuda.empty_cache(); tensor(64 * MIB);",
        "cp.empty(GIB, 'u1'); cp.get_default_memory_pool().free_all_blocks(); cp.empty(MIB);",
    ],
)
def test_a_pools_own_allocations_count_once(gpu, cell):
    text = gpu.run(f"%%gpumem -v usage\n{cell}").text
    assert gpu.get("(usage.peak_increase, usage.exact)") == (GIB, True), text


def test_releasing_an_old_cache_does_not_hide_the_free_of_a_new_block(gpu):
    gpu.run("tensor(2 * GIB);")
    cell = "torch.cuda.empty_cache(); runtime.cudaFree(runtime.cudaMalloc(GIB)[1])"
    text = gpu.run(f"%%gpumem -v usage\n{cell}").text
    assert gpu.get("(usage.unpooled, usage.peak_increase, usage.exact)") == (0, GIB, True), text


def test_expandable_segments_hide_no_cudamalloc_and_count_once():
    with Kernel(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True") as kernel:
        kernel.run(SET_UP)
        for _ in range(2):
            text = kernel.run("%%gpumem -v usage\ntensor(GIB); torch.cuda.empty_cache()").text
            assert kernel.get("(usage.peak_increase, usage.exact)") == (GIB, True), text
            cell = "t = tensor(2 * GIB); runtime.cudaFree(runtime.cudaMalloc(GIB)[1]); u = tensor(GIB // 2)"
            text = kernel.run(f"%%gpumem -v usage\n{cell}").text
            assert kernel.get("usage.peak_increase") == pytest.approx(3.25 * GIB, abs=0.3 * GIB), text
            kernel.run("del t, u; torch.cuda.empty_cache()")


def test_cupti_asks_for_no_buffer_once_the_cell_has_ended(gpu):
    gpu.run("from gpu_magics.cuda.cupti import attachment, finalize_state")
    gpu.run("%%gpumem\ntensor(GIB);")
    gpu.run("torch.cuda.empty_cache()")
    assert gpu.get("(finalize_state.postponed, attachment._take_dropped_count())") == (False, 0)


def test_a_new_block_in_place_of_an_old_one_gives_only_a_bound(gpu):
    gpu.run("_, block = runtime.cudaMalloc(GIB)")
    text = gpu.run("%%gpumem\nruntime.cudaFree(block)\n_, block = runtime.cudaMalloc(GIB)").text
    gpu.run("runtime.cudaFree(block)")
    assert "peak at most +1.00 GiB" in text


@pytest.mark.parametrize("magic", ["%%gpumem --lines", "%%cudacheck", "%%cudatime --profile"])
def test_no_trace_hangs_while_another_thread_waits_for_pytorchs_allocator(magic):
    with Kernel() as kernel:
        kernel.run(SET_UP)
        kernel.run("""
            import threading, time
            done, turns = threading.Event(), 0
            def poll():
                while not done.wait(0.0002):
                    torch.cuda.memory_stats_as_nested_dict(0)
            threading.Thread(target=poll).start()
        """)
        kernel.run(magic + CHURN, timeout=20)
        assert kernel.get("turns") == 100


def test_a_cupy_peak_that_another_thread_takes_from_the_cache_is_not_called_exact(gpu):
    gpu.run("import threading; cp.empty(GIB, 'u1');")
    gpu.run("thread = threading.Thread(target=cp.empty, args=(GIB, 'u1'))")
    gpu.run("%%gpumem -v usage\nthread.start(), thread.join()")
    assert gpu.get("usage.exact") is False


@pytest.mark.parametrize("view", ["t", "t.T", "t[5:9]"])
def test_memory_borrowed_through_dlpack_has_its_owners_size_once(gpu, view):
    gpu.run(f"t = torch.empty(8192, 8192, device='cuda'); c = cp.from_dlpack({view})")
    assert gpu.get("sizes()") == {"t": 256 * MIB}
    gpu.run("del t")
    assert gpu.get("sizes()") == {"c": 256 * MIB}
    assert "(no name)" not in gpu.run("%gpumem").text


def test_a_cupy_pool_over_pytorchs_allocator_counts_once(gpu):
    gpu.run("""
        def from_torch(size):
            block = tensor(size)
            return cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(block.data_ptr(), size, block), 0)
        pool = cp.cuda.MemoryPool(from_torch)
        with cp.cuda.using_allocator(pool.malloc):
            c = cp.empty(GIB, "u1")
    """)
    rows = gpu.get("ledger()")
    assert sum(size for (_, kind), size in rows.items() if kind == "in use") == pytest.approx(GIB, abs=MIB)
    assert (min(rows.values()) > 0 or rows, gpu.get("sizes()")) == (True, {"c": GIB})


def test_pytorch_and_cupy_share_the_drivers_pool_once():
    with Kernel(PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync") as kernel:
        kernel.run(SET_UP)
        kernel.run("cp.cuda.set_allocator(cp.cuda.MemoryAsyncPool().malloc)")
        kernel.run("%%gpumem -v usage\nt, c = tensor(GIB), cp.empty(2 * GIB, 'u1')")
        rows, text = kernel.get("ledger()"), kernel.run("%gpumem").text
        assert rows["PyTorch and CuPy async", "in use"] == pytest.approx(3 * GIB, abs=MIB)
        assert ("this process", "not resident") not in rows
        assert "(no name)" not in text
        assert kernel.get("(usage.delta, usage.peak_increase)") == (3 * GIB, 3 * GIB)


@pytest.mark.parametrize(
    ("cell", "cure"), [(CAPTURE, "del g"), (COMPILE, "torch.compiler.reset()")], ids=["graph", "compile"]
)
def test_a_graphs_pool_has_a_row_and_advice_that_works(gpu, cell, cure):
    gpu.run(f"import torch._inductor.config{cell}")
    gpu.run("%gpumem -q --release")
    text = gpu.run("%gpumem").text
    reserved = gpu.get("ledger()['PyTorch', 'graph pools']")
    assert reserved >= 0.99 * GIB
    assert "only cached" not in text
    assert re.search(r"reserved for CUDA graphs: `(.*?)` and then `%gpumem --release`", text)[1] == cure
    gpu.run(cure)
    assert gpu.get("gm.release_memory().freed") >= 0.99 * GIB


def test_headroom_under_a_fraction_is_what_pytorch_can_get(gpu):
    gpu.run("torch.cuda.set_per_process_memory_fraction(4 * GIB / gm.memory_state().total)")
    try:
        gpu.run("%%gpumem -v usage\nt = tensor(GIB)")
        assert gpu.attempt("tensor(usage.headroom + 128 * MIB);").error == "OutOfMemoryError"
        gpu.run("tensor(usage.headroom - 64 * MIB);")
    finally:
        gpu.run("torch.cuda.set_per_process_memory_fraction(1.0)")


def test_headroom_in_jaxs_pool_is_that_pools_and_is_unknown_on_a_warm_step(gpu):
    gpu.run("import jax; jax.numpy.ones(1).block_until_ready();")
    gpu.run("step = jax.jit(lambda n: jax.numpy.ones(2**26) * n)")
    gpu.run("%%gpumem -v first\nstep(1).block_until_ready();")
    gpu.run("%%gpumem -v warm\nstep(2).block_until_ready();")
    stats = gpu.get("jax.devices()[0].memory_stats()")
    assert gpu.get("first.headroom") == stats["bytes_limit"] - stats["peak_bytes_in_use"]
    assert gpu.get("(warm.headroom, warm.exact)") == (None, False)


def test_a_function_that_was_timed_frees_what_it_deletes(gpu):
    gpu.run("""
        def work():
            before, big = torch.cuda.memory_allocated(), tensor(GIB)
            with gm.measure_time(), cp.cuda.Stream():
                pass
            del big
            return torch.cuda.memory_allocated() - before
    """)
    assert gpu.get("work()") == 0
