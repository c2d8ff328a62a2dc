"""Faults that leave the context alive, in one kernel."""

import re

import pytest

from tests.checks.faulty_kernels import CPP, CUPY, build_library
from tests.support.kernel import Kernel

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def gpu(faulty_library):
    with Kernel(FAULTY_LIBRARY=faulty_library) as kernel:
        kernel.run("import sys, gpu_magics as gm\nfrom tests.support.spin import spin")
        kernel.run("from tests.support.optional import optional\ntorch = optional('torch')")
        kernel.run(CUPY)
        kernel.run(CPP)
        yield kernel


def failure(kernel, source):
    reply = kernel.attempt(source)
    print(reply.traceback)
    assert reply.error == "CudaError", reply.text
    return kernel.get("sys.last_value.line"), reply.message


def test_a_clean_device_says_what_was_checked_and_what_was_not(gpu):
    gpu.run("lib.launch(4096)")
    text = gpu.run("%cudacheck").text
    assert text.startswith("No CUDA error is pending. All work on GPU 0 has finished.")
    assert "static runtime" in text


def test_check_device_waits_for_every_stream(gpu):
    gpu.run(
        "side = cp.cuda.Stream(non_blocking=True)\nwith side: spin(0.1)\ngm.check_device()\ndone = side.done"
    )
    assert gpu.get("done")


def test_real_statuses(gpu):
    gpu.run("from cuda.bindings import driver, runtime")
    assert gpu.get("gm.check(runtime.cudaGetDeviceCount())") >= 1
    _, message = failure(gpu, "%cudacheck driver.cuMemAlloc(2**50)")
    assert re.search(r"(?s)CUDA_ERROR_OUT_OF_MEMORY \(2\).*free = \d", message)


def test_a_swallowed_launch_stops_the_cell_and_is_recoverable(gpu):
    line, message = failure(gpu, "%%cudacheck\nreached = 2\nlib.launch(4096)\nreached = 4")
    assert (line, gpu.get("reached")) == (3, 2)
    assert "cudaLaunchKernel" in message
    assert "recoverable" in message
    assert gpu.get("float((x + 1).sum())") == 100


def test_a_swallowed_call_in_a_fast_loop_has_its_own_line(gpu):
    source = """
        %%cudacheck
        for i in range(50):
            lib.launch(32)
            lib.launch(4096 if i == 40 else 32)
        after = 1
    """
    assert failure(gpu, source)[0] == 4
    assert gpu.get("'after' in globals()") is False


def test_our_own_calls_on_a_thread_without_a_context_raise_no_alarm(gpu):
    gpu.run("""
        from concurrent.futures import ThreadPoolExecutor
        def look():
            with gm.checked() as report:
                for _ in range(50):
                    turns = 1
                gm.to_numpy(x)
            return report
        report = ThreadPoolExecutor().submit(look).result()
    """)
    assert gpu.get("report.summary") == "No CUDA error."


def test_warn_reports_each_fault_and_runs_on(gpu):
    reply = gpu.run("%%cudacheck --warn -v r\nlib.launch(4096)\nlib.copy_from_nowhere()\nreached = 4")
    assert gpu.get("[(e.call, e.line) for e in r.errors]") == [("cudaLaunchKernel", 2), ("cudaMemcpy", 3)]
    assert gpu.get("reached") == 4
    assert "cudaMemcpy" in reply.html


def test_statuses_that_a_library_handles_raise_no_alarm(gpu):
    reply = gpu.run("%%cudacheck\nlib.allocate_with_retry()\npolls = lib.poll_until_done()")
    assert reply.text.startswith("No CUDA error")
    assert gpu.get("polls") > 0


def test_a_shared_runtimes_last_error_is_seen_and_not_blamed_on_a_later_cell(gpu, tmp_path):
    gpu.run(f"shared = ctypes.CDLL({build_library(tmp_path, 'shared')!r})\nshared.launch(4096)")
    assert "cudaErrorInvalid" in failure(gpu, "%cudacheck")[1]
    gpu.run("%cudacheck\nshared.launch(4096)")
    assert "From before this code" in gpu.run("%%cudacheck\ny = x + 1").text


@pytest.mark.parametrize(
    ("allocation", "kind"),
    [
        ("torch.empty(2**48, device='cuda')", "torch.OutOfMemoryError"),
        ("cp.empty(2**48, 'f4')", "cp.cuda.memory.OutOfMemoryError"),
    ],
)
def test_out_of_memory_passes_untouched(gpu, allocation, kind):
    around = f"try:\n    with gm.checked():\n        {allocation}\nexcept {kind}:\n    print('caught')"
    within = f"%%cudacheck\ntry:\n    {allocation}\nexcept {kind}:\n    print('caught')"
    assert [gpu.run(around).stdout, gpu.run(within).stdout] == ["caught\n"] * 2


def test_a_launch_that_a_library_refuses_is_its_own_error(gpu):
    reply = gpu.attempt("%%cudacheck\npoke.kernel.linear_launch(4096, (x, 0), block_max_size=4096)")
    assert (reply.error, "The driver says" in reply.traceback) == ("CUDADriverError", True)


def test_a_long_wait_can_be_interrupted(gpu):
    reply = gpu.interrupt("%%cudacheck\nopen('started', 'w').close(); spin(1.0)\nlate = 1", after=0.1)
    assert reply.error == "KeyboardInterrupt"
    assert gpu.get("'late' in globals()") is False


def test_nothing_waits_during_a_capture(gpu):
    gpu.run("s = cp.cuda.Stream(non_blocking=True)\nz = x + 1\nz += 1\n%cudacheck --auto on")
    gpu.run("s.begin_capture()")
    assert "being captured" in gpu.run("%cudacheck").text
    gpu.run("%%cudacheck --nan --guard\nwith s:\n    z += 1")
    gpu.run("%cudacheck --auto off\ns.end_capture().launch(s); s.synchronize()")
    assert gpu.get("float(z[0])") == 3


def test_an_array_without_a_guard_is_never_called_clean(gpu):
    gpu.run("y = cp.zeros(100, 'f4')")
    text = gpu.run("%%cudacheck --guard\npoke((1,), (128,), (y, 0))").text
    assert text.startswith("`y` has no guard")
    assert "no overrun" not in text
    assert "`y` has no guard" in gpu.run("%%cudacheck --guard\ny = y + 1").text
    gpu.run("y = cp.zeros(100, 'f4')")
    assert "no overrun" in gpu.run("%%cudacheck --guard\nn = 1\ny = cp.zeros(100, 'f4')\ny += 1").text


def test_guard_on_covers_later_cells(gpu):
    gpu.run("allocator = cp.cuda.get_allocator()\n%cudacheck --guard on\ny = cp.zeros(100, 'f4')")
    try:
        line, message = failure(gpu, "%%cudacheck --guard\nn = 1\npoke((1,), (128,), (y, 0))")
        assert line == 3
        assert "`y` (100 float32) reached elements 100 to 127, from byte offset 400" in message
        assert "no overrun" in gpu.run("%%cudacheck --guard\npoke((1,), (100,), (y, 0))").text
        gpu.run("poke((1,), (1,), (y, -1))")
        assert "before the start of `y` (100 float32) reached element -1" in failure(gpu, "%cudacheck")[1]
    finally:
        gpu.run("%cudacheck --guard off")
    assert gpu.get("cp.cuda.get_allocator() == allocator")


def test_an_overrun_of_a_temporary(gpu):
    line, message = failure(gpu, "%%cudacheck --guard\npoke((1,), (11,), (cp.zeros(10, 'f4'), 0))\nn = 1")
    assert line == 2
    assert "temporary array of 40 bytes" in message


def test_garbage_and_masks_are_no_nan_alarm(gpu):
    gpu.run("junk = cp.full(4096, cp.nan, 'f4'); more = torch.full((4096,), torch.nan, device='cuda')")
    gpu.run("del junk, more")
    reply = gpu.run("""
        %%cudacheck --nan
        fresh = cp.empty(4096, 'f4')
        other = torch.empty(4096, device='cuda')
        was_garbage = bool(cp.isnan(fresh).any() and other.isnan().any())
        fresh[:] = 1
        masked = torch.full((4, 4), -torch.inf, device='cuda').triu(1)
        weights = masked.softmax(-1)
    """)
    assert gpu.get("was_garbage")
    assert "no new NaN" in reply.text


def test_arrays_are_read_again_only_after_a_cuda_call(gpu):
    gpu.run("x = cp.ones(8)\nwith gm.checked(nan=True): x += 1")
    gpu.run("""
        from unittest.mock import patch
        from gpu_magics.arrays.statistics import reductions as r
        with patch.object(r, "summarise", wraps=r.summarise) as spy, gm.checked(nan=True):
            for n in range(100):
                same = x
    """)
    assert gpu.get("spy.call_count") < 5


@pytest.mark.parametrize("write", ["x[3] = cp.nan", "x.set(bad)", "graph.launch()", "on_host[3] = bad[3]"])
def test_a_nan_is_found_at_its_line_however_it_was_written(gpu, write):
    gpu.run(f"""
        import ctypes, numpy as np
        x = cp.ndarray(8, "f4", cp.cuda.malloc_managed(32)) if "on_host" in {write!r} else cp.empty(8, "f4")
        on_host = (ctypes.c_float * 8).from_address(x.data.ptr)
        bad = np.full(8, np.nan, "f4")
        x.fill(1)
        with cp.cuda.Stream(non_blocking=True) as side:
            side.begin_capture()
            x.fill(cp.nan)
            graph = side.end_capture()
    """)
    assert failure(gpu, f"%%cudacheck --nan\nsame = x\nn = 1\n{write}\nn = 2\nn = 3")[0] == 4


def test_nan_in_a_gradient_and_in_bfloat16(gpu):
    gpu.run("w = torch.zeros(3, device='cuda', requires_grad=True)")
    line, message = failure(gpu, "%%cudacheck --nan\nloss = (w.sqrt() * 0).sum()\nloss.backward()\nn = 1")
    assert (line, "`w.grad` now has 3 NaN" in message) == (3, True)
    source = "%%cudacheck --nan\nh = torch.ones(2, 3, device='cuda').bfloat16()\nh[1, 2] = torch.nan"
    assert "1 NaN of 6 values, the first at [1, 2]" in failure(gpu, source)[1]


def test_under_a_profile(gpu):
    gpu.run("%%cudatime --profile -v p\n%%cudacheck\npoke((1,), (1,), (y, 0))")
    assert gpu.get("(list(p.kernels['name']), int(p.lines['syncs'].sum()))") == (["poke"], 0)


def test_after_a_profile_every_call_is_seen(gpu):
    gpu.run("with gm.profile(): spin(0)")
    line, message = failure(gpu, "%%cudacheck\nlib.launch(32)\nlib.allocate_too_much()")
    assert (line, "from cudaMalloc" in message) == (3, True)


def test_beside_torchs_profiler_it_says_what_it_cannot_see(gpu):
    gpu.run("with torch.profiler.profile(), gm.checked() as report:\n    y = x + 1")
    assert "torch.profiler is running" in gpu.get("repr(report)")


@pytest.mark.parametrize("line", ["%time b = w / w", "v = (w / w).sum().item()", "h = (w / w).get()"])
def test_nan_is_found_behind_a_magic_and_in_a_copy_on_the_host(gpu, line):
    gpu.run("w = cp.zeros(8, 'f4'); b = v = h = None")
    assert failure(gpu, f"%%cudacheck --nan\nn = 1\n{line}\nn = 2")[0] == 3


def test_a_race_between_streams_that_our_waits_hide_is_admitted(gpu):
    gpu.run("side = cp.cuda.Stream(non_blocking=True); w = cp.zeros(8, 'f4'); w += 1; w + 1;")
    racing = gpu.run("%%cudacheck --nan\nwith side: spin(0.01); w += 1\nread = w + 1").text
    assert "serialized 2 streams, which can hide a race" in racing.splitlines()[0]
    assert "race" not in gpu.run("%%cudacheck --nan\nwith side: w += 1\nwith side: read = w + 1").text
