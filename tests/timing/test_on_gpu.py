"""The magics on a real GPU. The card may be shared, so upper bounds are loose."""

import json

import pytest

from tests.support.child import run_python
from tests.support.kernel import Kernel
from tests.support.optional import require

pytestmark = pytest.mark.gpu

SETUP = """
import time, pathlib, pickle, numpy as np
import gpu_magics as gm
from tests.support.optional import is_installed, optional
from tests.support.spin import spin
from gpu_magics.cuda.cupti import attachment, binding, finalize_state, trace

spin(0)
side = cp.cuda.Stream(non_blocking=True)
x = cp.ones(2**20, "f4")
x.sum().item()
torch = optional("torch")
if is_installed("torch"):
    model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1)).cuda()
    batch = torch.randn(256, 512, device="cuda")
    model(batch).sum().backward()

def by_line(p, column):
    return dict(zip(p.lines.line.tolist(), p.lines[column].tolist()))
"""


@pytest.fixture(scope="module")
def gpu():
    with Kernel() as kernel:
        kernel.unstarted = kernel.run("%%cudatime --profile -v unstarted\npass")
        kernel.run("from gpu_magics.cuda.driver import calls; started_by_us = calls.started()")
        kernel.first = kernel.run("%%cudatime -v first\nimport cupy as cp\ncp.cuda.Device().synchronize()")
        kernel.run(SETUP)
        yield kernel


def test_timing_and_profiling_start_no_cuda(gpu):
    assert gpu.get("(started_by_us, unstarted.elapsed)") == (False, None)
    assert "Nothing in this process has used the GPU" in gpu.unstarted.text


def test_a_cell_that_starts_cuda_gives_wall_time_and_says_so(gpu):
    assert gpu.get("(first.elapsed, first.wall >= first.host > 0)") == (None, True)
    assert "includes start-up" in gpu.first.text


def test_work_on_a_non_blocking_stream_is_timed(gpu):
    reply = gpu.run("%%cudatime -v t\nwith side:\n    spin(0.05)")
    elapsed, host, wall = gpu.get("(t.elapsed, t.host, t.wall)")
    assert 0.05 <= elapsed <= wall * 1.01
    assert host < 0.025
    assert "ms elapsed" in reply.text.splitlines()[0]


def test_idle_time_counts_as_elapsed(gpu):
    gpu.run("%%cudatime -v t\nspin(1e-4)\ntime.sleep(0.02)")
    assert gpu.get("t.elapsed") > 0.015


def test_a_driver_without_context_events_also_covers_every_stream(gpu):
    gpu.run("""
        from unittest import mock
        with mock.patch("gpu_magics.cuda.driver.waits.has_context_events", return_value=False):
            with gm.measure_time() as t, side:
                spin(0.03)
    """)
    assert 0.03 <= gpu.get("t.elapsed") < 0.5


def test_work_in_a_context_that_is_not_current_is_timed_and_the_current_one_stays(gpu):
    gpu.run("""
        from cuda.bindings import driver
        primary = driver.cuCtxGetCurrent()[1]
        driver.cuCtxSetCurrent(0)
        with gm.measure_time() as t:
            driver.cuCtxSetCurrent(primary)
            spin(0.03)
            driver.cuCtxSetCurrent(0)
        left = int(driver.cuCtxGetCurrent()[1])
        driver.cuCtxSetCurrent(primary);
    """)
    assert gpu.get("(t.elapsed >= 0.03, left)") == (True, 0)


def test_earlier_work_is_not_counted(gpu):
    gpu.run("with side: spin(0.2)")
    gpu.run("%%cudatime -v t\npass")
    assert gpu.get("t.elapsed") < 0.05


@pytest.mark.parametrize("flags", ["", "--profile"])
def test_a_long_wait_can_be_interrupted(gpu, flags):
    reply = gpu.interrupt(f"%%cudatime {flags}\nspin(1.0)\npathlib.Path('started').touch()", after=0.1)
    assert reply.error == "KeyboardInterrupt"
    assert gpu.get("(cp.cuda.Stream.null.done, trace.is_open())") == (False, False)
    assert gpu.get("finalize_state.postponed") == bool(flags)
    gpu.run("cp.cuda.Device().synchronize()")
    gpu.run("%%cudatime --profile -v p\npostponed = finalize_state.postponed\nspin(1e-3)")
    assert gpu.get("(postponed, p.kernels.calls.tolist())") == (False, [1])


def test_bench_gives_busy_and_elapsed_time_of_a_known_kernel(gpu):
    reply = gpu.run("calls_made = 0\n%cudatime --bench -v b spin(1e-4); calls_made += 1")
    busy, elapsed, runs, made = gpu.get("(b.busy, b.elapsed, b.runs, calls_made)")
    assert busy == pytest.approx(1e-4, abs=3e-6)
    assert elapsed > busy
    assert runs == made > 20
    assert f"Ran {runs:,} times" in reply.text


def test_bench_keeps_a_compiling_first_run_apart_and_prints_once(gpu):
    gpu.run("""
        source = 'extern "C" __global__ void hello() { printf("from the GPU\\\\n"); } // %f' % time.time()
        hello = cp.RawKernel(source, "hello")
    """)
    reply = gpu.run("%%cudatime --bench -n 21 -v b\nhello((1,), (1,), ())\nprint('sum', x.sum().get())")
    assert reply.stdout.count("sum") == 1
    assert reply.stdout.count("from the GPU") <= 1
    assert gpu.get("(b.runs, b.first_run > b.wall, b.busy > 0)") == (21, True, True)


def test_setup_and_the_l2_flush_are_untimed(gpu):
    gpu.run("%cudatime --bench -n 21 --flush-l2 --setup 'spin(2e-3)' -v b spin(2e-5)")
    assert gpu.get("b.busy") == pytest.approx(2e-5, abs=3e-6)


def test_a_flushed_cache_makes_a_small_array_slower(gpu):
    gpu.run("""
        small = torch.ones(2**21, device="cuda")
        warm, cold = (gm.benchmark(small.neg_, runs=41, flush_l2=flush).busy for flush in (False, True))
    """)
    assert gpu.get("cold / warm") > 1.1


def test_baseline_throughput_and_timings(gpu):
    gpu.run("%cudatime --bench -n 41 --name slow spin(2e-4)")
    faster = gpu.run("%cudatime --bench -n 41 --baseline slow --bytes 1e8 --flops 1e9 -v b spin(1e-4)")
    assert gpu.get("b.speedups['busy'].ratio") == pytest.approx(2, rel=0.03)
    assert gpu.get("b.bandwidth") == pytest.approx(1e12, rel=0.03)
    assert "of the peak" in faster.text
    assert "TFLOP/s" in faster.text
    gpu.run("%cudatime --bench -n 41 --baseline slow -v b spin(2e-4)")
    assert gpu.get("b.speedups['busy'].measurable") is False
    assert gpu.get("float(gm.timings().set_index('name').busy['slow'])") == pytest.approx(2e-4, rel=0.03)


def test_profile_gives_work_to_the_innermost_line_of_any_cell(gpu):
    defined = gpu.run("def helper():\n    y = 1\n    y += 1\n    y += 1\n    y += 1\n    spin(3e-4)")
    reply = gpu.run("""
        %%cudatime --profile --save trace.json -v p
        for _ in range(3):
            spin(1e-4)
        helper()
        host = x.get()
    """)
    rows = gpu.get("p.lines[['source', 'launches', 'syncs', 'copied']].values.tolist()")
    assert ["    spin(1e-4)", 3, 0, 0] in rows
    assert ["helper()", 0, 0, 0] in rows
    assert ["host = x.get()", 0, 1, 2**22] in rows
    assert f"In[{defined.number}]" in reply.text
    assert gpu.get("p.kernels[['name', 'calls', 'grid']].values.tolist()") == [["spin", 4, (1, 1, 1)]]
    assert gpu.get("len(pickle.loads(pickle.dumps(p)).events)") == 5
    saved = json.loads((gpu.folder / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in saved if event.get("cat") == "kernel"] == ["spin"] * 4


def test_backward_gets_autograds_kernels(gpu):
    require("torch")
    gpu.run("%%cudatime --profile -v p\nloss = model(batch).sum()\nloss.backward()\ndone = 1")
    launches = gpu.get("by_line(p, 'launches')")
    assert set(launches) == {2, 3, 4}
    assert launches[2] >= 3
    assert launches[3] >= 4
    assert launches[4] == 0
    assert not any(name.startswith(("_Z", "void ")) for name in gpu.get("p.kernels.name.tolist()"))


def test_occupancy_agrees_with_the_driver(gpu):
    gpu.run("""
        from cuda.bindings import driver
        from gpu_magics.cuda.hardware import hardware
        shaped = cp.RawKernel('extern "C" __global__ void shaped() {}', "shaped")
        pairs = []
        for threads, shared in (32, 0), (96, 20000), (1024, 0), (800, 40000):
            with gm.profile() as p:
                shaped((2, 3), (threads,), (), shared_mem=shared)
            blocks = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(shaped.kernel.ptr, threads, shared)[1]
            pairs.append((float(p.kernels.occupancy[0]), blocks * threads / hardware(0).threads_per_sm))
    """)
    ours, drivers = zip(*gpu.get("pairs"), strict=True)
    assert ours == pytest.approx(drivers)
    assert gpu.get("p.kernels[['grid', 'block', 'shared']].values.tolist()") == [
        [(2, 3, 1), (800, 1, 1), 40000]
    ]


def test_syncs_in_a_loop_are_counted_on_their_line(gpu):
    require("torch")
    gpu.run(
        "%%cudatime --profile -v p\nfor _ in range(20):\n    a = batch.sum()\n    a.item()\n    x[0].item()"
    )
    assert gpu.get("by_line(p, 'syncs')") == {2: 0, 3: 0, 4: 20, 5: 20}


@pytest.mark.parametrize("flags", ["", "--profile"])
def test_a_graph_can_be_captured_and_replayed_inside(gpu, flags):
    gpu.run(f"""
        %%cudatime {flags} -v p
        with side:
            side.begin_capture()
            spin(1e-3)
            with gm.measure_time() as inside, gm.profile() as profiled_inside:
                spin(1e-3)
            graph = side.end_capture()
        graph.launch(side)
    """)
    assert gpu.get("(p.elapsed >= 2e-3, inside.elapsed, inside.wall)") == (True, None, None)
    if flags:
        assert gpu.get("{n: c for n, c in by_line(p, 'launches').items() if c}") == {8: 2}


@pytest.mark.parametrize("flags", ["", "--profile"])
@pytest.mark.parametrize("stream", ["side", "cp.cuda.Stream(non_blocking=True)"])
def test_a_capture_that_the_cell_leaves_open_survives(gpu, flags, stream):
    reply = gpu.run(f"%%cudatime {flags}\nheld = {stream}\nheld.begin_capture()\nwith held: spin(0)")
    gpu.run("held.end_capture().launch(held); held.synchronize(); del held")
    assert "A CUDA graph is being captured" in reply.text


def test_a_pytorch_graph_is_captured_and_its_kernels_go_to_the_replay(gpu):
    gpu.run("graph = torch.cuda.CUDAGraph(); batch.neg();")
    gpu.run("%%cudatime --profile -v p\nwith torch.cuda.graph(graph):\n    batch.neg().neg()\ngraph.replay()")
    assert gpu.get("[by_line(p, 'launches')[line] for line in (3, 4)]") == [0, 2]


def test_a_torch_profiler_that_is_warming_up_is_left_working(gpu):
    gpu.run("""
        schedule = torch.profiler.schedule(wait=0, warmup=1, active=1, repeat=1)
        on_gpu = [torch.profiler.ProfilerActivity.CUDA]
        with torch.profiler.profile(activities=on_gpu, schedule=schedule) as theirs:
            with gm.profile() as declined:
                spin(0)
            theirs.step()
            spin(0)
            cp.cuda.Device().synchronize()
            theirs.step()
    """)
    assert gpu.get("(declined.busy, [e.count for e in theirs.key_averages() if e.key == 'spin'])") == (
        None,
        [1],
    )


def test_right_before_and_after_torch_profiler_and_it_still_works(gpu):
    gpu.run("""
        seen = []
        for _ in range(2):
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as theirs:
                spin(1e-4)
                with gm.profile() as declined:
                    spin(1e-4)
            seen.append([(e.count, e.device_time) for e in theirs.key_averages() if e.key == "spin"])
            seen.append(gm.benchmark(lambda: spin(1e-4), runs=21).busy)
    """)
    for theirs, ours in zip(*[iter(gpu.get("seen"))] * 2, strict=True):
        assert [count for count, _ in theirs] == [2]
        assert 95 < theirs[0][1] < 20_000
        assert ours == pytest.approx(1e-4, abs=3e-6)
    assert gpu.get("(declined.busy, declined.elapsed > 1e-4)") == (None, True)
    assert "torch.profiler is running" in gpu.get("declined.notes")[0]


def test_nothing_stays_attached_after_an_exception(gpu):
    assert gpu.attempt("%%cudatime --profile\nspin(1e-3)\n1 / 0").error == "ZeroDivisionError"
    gpu.run("""
        import ctypes
        handle = ctypes.c_void_p()
        status = binding.attempt("cuptiSubscribe", ctypes.byref(handle), attachment._on_callback, None)
        binding.attempt("cuptiUnsubscribe", handle);
    """)
    assert gpu.get("(status, trace.is_open())") == (0, False)


@pytest.mark.parametrize("other", ["%%cudacheck --nan", "%%gpumem --lines", "%%cudatime --profile"])
@pytest.mark.parametrize("ours_first", [True, False])
def test_stacked_magics_share_the_trace_and_the_lines(gpu, other, ours_first):
    magics = ["%%cudatime --profile -v p", other][:: 1 if ours_first else -1]
    reply = gpu.run("\n".join([*magics, "spin(1e-4)", "y = x + x", "spin(1e-4); spin(1e-4)"]))
    assert gpu.get("by_line(p, 'launches')") == {3: 1, 4: 1, 5: 2}, reply.text
    assert gpu.get("int(p.lines.syncs.sum())") == 0, reply.text
    assert len(reply.displays) == 2


def test_past_the_limit_recording_stops_and_says_so(gpu):
    gpu.run("""
        from unittest import mock
        with mock.patch.object(trace, "MOST_EVENTS", 1000), gm.profile() as p:
            for _ in range(40_000):
                spin(0)
    """)
    assert 1000 <= gpu.get("len(p.events)") < 40_000
    assert "Recording stopped at its limit" in gpu.get("p.notes")[0]


def test_jax_work_nested_in_a_dict_is_timed(gpu):
    gpu.run("""
        import jax
        a = jax.numpy.ones((8192, 8192))
        product = jax.jit(lambda a: a @ a)
        product(a).block_until_ready();
    """)
    gpu.run("%%cudatime -v t\nout = {'nested': [product(a)]}")
    gpu.run("%%cudatime --profile -v p\nout = {'nested': [product(a)]}")
    assert gpu.get("(t.elapsed > 1e-3, p.busy > 1e-3)") == (True, True)
    assert gpu.get("float(p.lines.busy.max() / p.busy)") > 0.99


def test_a_fault_is_reported_and_later_cells_still_run():
    child = run_python("""
        import cupy, gpu_magics as gm
        bad = cupy.RawKernel('extern "C" __global__ void bad() { *(volatile int*)8 = 1; }', "bad")
        cupy.zeros(1)
        with gm.profile() as p:
            bad((1,), (1,), ())
        with gm.measure_time() as t:
            print("ran")
        print(p.elapsed, t.elapsed, p, t, sep="\\n")
    """)
    assert child.stdout.startswith("ran\nNone\nNone\n")
    assert child.stdout.count("The GPU could not be timed") == 2
