"""Sweeps of real kernels."""

from importlib import import_module

import numpy as np
import pytest

from gpu_magics import benchmark, sweep
from tests.support.child import run_python
from tests.timing.sweep.kernels import kernel, transpose

pytestmark = pytest.mark.gpu


@pytest.fixture
def cp():
    import cupy

    return cupy


@pytest.fixture
def x(cp):
    return cp.arange(2048**2, dtype="f4").reshape(2048, 2048)


def statuses(result, param):
    return dict(zip(result.results[param], result.results.status, strict=True))


@pytest.mark.parametrize("output", ["kept", "new", "PyTorch's", "in a dict", "a view"])
def test_a_setting_that_skips_work_never_passes_on_an_earlier_runs_output(cp, x, output):
    kept, expected = x.T.copy(), x.T.copy()
    torch = pytest.importorskip("torch") if output == "PyTorch's" else None

    def run(eighths):
        if torch:
            transpose(x, cp.asarray(out := torch.empty(x.shape, device="cuda")), eighths=eighths)
            return out
        out = transpose(x, cp.empty_like(x) if output == "new" else kept, eighths=eighths)
        return {"in a dict": {"out": out}, "a view": out[::-2, :]}.get(output, out)

    expected = {"in a dict": {"out": expected}, "a view": expected[::-2]}.get(output, expected)
    result = sweep(run, [{"eighths": each} for each in (7, 8, 6)], expected=expected)
    assert statuses(result, "eighths") == {8: "ok", 7: "wrong", 6: "wrong"}
    assert result.results.reason[1] == "12% of the output was not written."
    assert result.best == {"eighths": 8}
    assert "could not be cleared" not in repr(result)
    assert (kept == x.T).all()


def test_an_illegal_block_fails_and_the_figures_are_those_of_a_benchmark(cp, x):
    out = cp.empty_like(x)
    result = sweep(lambda height: transpose(x, out, height=height), {"height": [64, 1, 8]}, expected=x.T)
    assert statuses(result, "height") == {8: "ok", 1: "ok", 64: "failed"}
    best = result.results.iloc[0]
    assert best.busy == pytest.approx(benchmark(lambda: transpose(x, out, **result.best)).busy, rel=0.1)
    assert (best.registers, best.spills) == (kernel(32, 1).num_regs, 0)


def test_spills_are_those_that_the_driver_reports(cp):
    source = """extern "C" __global__ void many(float* x) {
        float v[48];
        _Pragma("unroll") for (int i = 0; i < 48; i++) v[i] = x[i * 32 + threadIdx.x];
        for (int turn = 0; turn < x[0]; turn++)
            _Pragma("unroll") for (int i = 0; i < 48; i++) v[i] = v[i] * v[(i + 7) % 48] + 1;
        _Pragma("unroll") for (int i = 0; i < 48; i++) x[i * 32 + threadIdx.x + 2048] = v[i];
    }"""
    kernels = {most: cp.RawKernel(source, "many", (f"--maxrregcount={most}",)) for most in (24, 128)}
    data = cp.ones(4096, "f4")
    results = sweep(lambda most: kernels[most]((1,), (32,), (data,)), {"most": kernels}).results
    assert kernels[24].local_size_bytes > 0
    for row in results.itertuples():
        assert row.registers == kernels[row.most].num_regs
        assert row.spills == pytest.approx(kernels[row.most].local_size_bytes, abs=16)


@pytest.mark.parametrize("dtype", ["f2", "i1", "c16", "?"])
def test_an_array_that_is_also_the_input_is_not_lost_and_passes_with_setup(cp, dtype):
    start = cp.arange(999).astype(dtype)
    data = start.copy()

    def in_place(n):
        return cp.multiply(data, data.dtype.type(1), out=data)

    result = sweep(in_place, {"n": [1, 2]}, expected=start)
    assert result.best is None
    assert "give it its values in `setup`" in repr(result)
    assert (data == start).all()
    result = sweep(in_place, {"n": [1, 2]}, expected=start, setup=lambda: cp.copyto(data, start))
    assert set(result.results.status) == {"ok"}


def test_one_changed_or_moved_value_does_not_take_an_earlier_verdict(cp, x):
    def run(flaw):
        out = x.copy()
        if flaw == "changed":
            out[5, 5] += 2000
        if flaw == "swapped":
            out[0, 0], out[2, 0] = x[2, 0], x[0, 0]
        return out

    result = sweep(run, {"flaw": ["none", "changed", "swapped"]}, expected=x.get())
    assert statuses(result, "flaw") == {"none": "ok", "changed": "wrong", "swapped": "wrong"}


def test_an_output_that_is_expected_itself_is_refused_and_one_on_the_host_gets_a_warning(cp, x):
    with pytest.raises(ValueError, match="pass a copy"):
        sweep(lambda n: x, {"n": [1]}, expected=x)
    assert not cp.isnan(x).any()
    assert "could not be cleared" in repr(sweep(lambda n: x[0].get(), {"n": [1]}, expected=np.arange(2048)))


@pytest.mark.parametrize("library", ["jax.numpy", "torch"])
def test_bfloat16_results_of_other_libraries(library):
    xp = import_module(library)
    x = xp.ones((512, 512), dtype=xp.bfloat16, **({"device": "cuda"} if library == "torch" else {}))
    result = sweep(lambda by: x @ x * by, {"by": [2, 1]}, expected=np.full(x.shape, 512.0), flops=2 * 512**3)
    assert statuses(result, "by") == {1: "ok", 2: "wrong"}
    assert result.results.flop_rate[0] > 0
    assert "could not be cleared" not in repr(result)


def test_a_fault_stops_the_sweep_and_keeps_the_earlier_times():
    child = run_python(
        """
import os, cupy, gpu_magics
kernel = cupy.RawKernel('extern "C" __global__ void put(float* x, long long i) { x[i] = 1; }', "put")
x = cupy.zeros(4, "f4")
result = gpu_magics.sweep(lambda i: kernel((1,), (1,), (x, i)), {"i": [1, 2**45, 2]})
print(result, result.best, flush=True)
os._exit(0)
"""
    )
    assert f"`i={2**45}` ended the CUDA context" in child.stdout
    assert "{'i': 1}" in child.stdout
