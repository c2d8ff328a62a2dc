"""What only a device can show: streams, captures, its memory, and sizes past 2^31."""

import _thread
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from gpu_magics import compare, describe, to_frame, to_numpy, view
from gpu_magics.arrays.reading.dense import as_dense
from gpu_magics.arrays.statistics import reductions
from gpu_magics.cuda.driver import calls, contexts, pointers
from tests.arrays.samples import NUMBERS, ByDLPack, ByInterface, random_bits, same_bits
from tests.support.child import run_python
from tests.support.spin import spin

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy(compiled):
    import cupy

    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


@contextmanager
def without_device_memory(cupy):
    def refuse(size):
        raise cupy.cuda.memory.OutOfMemoryError(size, 0)

    with cupy.cuda.using_allocator(refuse):
        yield


def test_cupy_arrays_by_name_and_by_dlpack(cupy):
    for dtype in NUMBERS:
        values = random_bits(np.random.default_rng(0), dtype, (7, 90))
        x = cupy.asarray(values)
        for key in np.s_[...], np.s_[1:, ::2], np.s_[:, 3], np.s_[2, 3, ...], np.s_[:0]:
            assert same_bits(to_numpy(x[key]), values[key]), (dtype, key)
            assert same_bits(to_numpy(ByDLPack(x[key].T)), values[key].T), (dtype, key)
        assert same_bits(to_numpy(x[::-1, ::-3]), values[::-1, ::-3]), dtype


def test_numba_arrays():
    cuda = pytest.importorskip("numba.cuda")
    records = np.array([(2**53 + 1, 0.5), (3, 1.5)], np.dtype([("id", "i8"), ("mass", "f4")], align=True))
    assert to_frame(cuda.to_device(records)).to_dict("list") == {"id": [2**53 + 1, 3], "mass": [0.5, 1.5]}
    values = np.arange(24.0).reshape(4, 6)
    assert same_bits(to_numpy(cuda.to_device(values)[1:, ::2]), values[1:, ::2])
    assert describe(cuda.to_device(values))["mean"] == 11.5


@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
def test_a_sparse_matrix_gives_its_entries(cupy, form):
    from cupyx.scipy import sparse

    values, rows, columns = cupy.array([1.5, -2.0]), cupy.array([0, 3], "i4"), cupy.array([5, 999_999], "i4")
    x = sparse.coo_matrix((values, (rows, columns)), shape=(10**6, 10**6)).asformat(form)
    assert to_frame(x).to_dict("list") == {"row": [0, 3], "column": [5, 999_999], "value": [1.5, -2]}
    assert describe(x)["zeros"] == 10**12 - 2
    shown = view(x)
    assert "sparse 1,000,000 × 1,000,000 float64, 2 entries" in repr(shown)
    shown.close()


def test_managed_memory(cupy):
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        x = cupy.asarray(values := np.arange(10_000.0).reshape(10, 1000))
    assert same_bits(to_numpy(x[:, 5]), values[:, 5])
    assert describe(x)["max"] == 9999


@pytest.mark.parametrize(
    "last_value",
    [lambda x: to_numpy(x)[-1], lambda x: describe(x)["max"], lambda x: to_numpy(ByDLPack(x))[-1]],
    ids=["to_numpy", "describe", "DLPack"],
)
def test_work_on_a_non_blocking_stream_is_waited_for(cupy, last_value):
    x = cupy.zeros(100)
    x.fill(1), spin(0), cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True):
        spin(0.05)
        x.fill(7)
    assert last_value(x) == 7


@pytest.mark.parametrize("extra", [True, False], ids=["with the extra", "without"])
def test_work_on_a_pytorch_side_stream_is_waited_for(extra, monkeypatch):
    import torch

    if not extra:
        monkeypatch.setattr(calls, "bindings_installed", lambda: False)
    x = torch.ones(100, device="cuda")
    torch.cuda._sleep(1), torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.fill_(7)
    assert to_numpy(x)[-1] == 7


def test_a_copy_into_pinned_memory_is_waited_for():
    import torch

    landing, x = torch.zeros(100, pin_memory=True), torch.ones(100, device="cuda")
    torch.cuda._sleep(10**8)
    landing.copy_(x, non_blocking=True)
    assert to_numpy(landing)[-1] == 1


@pytest.mark.parametrize(("size", "non_blocking"), [(10, False), (10, True), (10**6, True)])
def test_ctrl_c_ends_a_long_wait(cupy, size, non_blocking):
    x, stream = (
        cupy.zeros(size),
        cupy.cuda.Stream(non_blocking=True) if non_blocking else cupy.cuda.Stream.null,
    )
    with stream:
        spin(0.4)
    threading.Timer(0.02, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        to_frame(x)
    assert not stream.done
    stream.synchronize()


def test_a_capture_is_refused_and_survives(cupy):
    x, stream = cupy.zeros(4), cupy.cuda.Stream(non_blocking=True)
    x += 1
    cupy.cuda.runtime.deviceSynchronize()
    with stream:
        stream.begin_capture()
        try:
            x += 1
            for read in to_frame, describe, view:
                with pytest.raises(RuntimeError, match="during a CUDA graph capture"):
                    read(x)
        finally:
            graph = stream.end_capture()
        graph.launch()
    assert to_numpy(x).tolist() == [2] * 4


def test_a_full_device_still_answers(cupy):
    values = np.random.default_rng(0).random((2100, 2100), "f4")
    x = cupy.asarray(values)
    with without_device_memory(cupy):
        assert same_bits(to_frame(x.T[::-1]).to_numpy(), values.T[::-1])
        assert describe(x)["max"] == values.max()
        assert compare(x, values)
        shown = view(x)
        assert "2,100 × 2,100 float32" in repr(shown)
        shown.close()


def test_a_frame_is_independent_and_not_pinned(cupy):
    x = cupy.asarray(np.ones(2**23, "f4"))
    frame = to_frame(x)
    x.data.memset(0, x.nbytes)
    assert to_frame(x).value.sum() == 0
    assert frame.value.sum() == 2**23
    assert pointers.region_at(frame.to_numpy().ctypes.data) is None


def test_threads_copy_side_by_side_and_are_left_without_a_context(cupy):
    arrays, seen = [cupy.asarray(np.full(2**23, n, "f4")) for n in range(3)], {}

    def read(n):
        seen[n] = (
            np.all(to_numpy(arrays[n]) == n) and to_numpy(arrays[n][:1]) == n,
            describe(arrays[n])["mean"],
            contexts.current_context(),
        )

    threads = [threading.Thread(target=read, args=(n,)) for n in range(3)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    assert seen == {n: (True, n, None) for n in range(3)}


def test_a_wrong_description_is_an_error_and_not_a_fault(cupy):
    x = cupy.zeros(4)
    with pytest.raises(ValueError, match="do not fit"):
        describe(ByInterface(np.lib.stride_tricks.as_strided(np.zeros(1), (2**40,), (8,)), x.data.ptr, x))
    with pytest.raises(ValueError, match="not CUDA memory"):
        describe(ByInterface(host := np.zeros(4), host.ctypes.data, host))
    assert describe(x)["zeros"] == 4


def test_past_two_to_the_32_elements(cupy):
    x = cupy.zeros((2**16 + 1, 2**16), "i1")
    x[-1, -1:].set(np.array([-5], "i1"))
    for same in x, x.T:
        assert describe(same).tolist()[:7] == [x.size, 0, 0, x.size - 1, -5, 0, pytest.approx(-5 / x.size)]
    assert describe(x[:, 1:])[["zeros", "min"]].tolist() == [x.size - len(x) - 1, -5]
    assert to_numpy(x[:: 2**16, -1]).tolist() == [0, -5]  # rows more than 2^31 bytes apart
    halves = as_dense(x.view("f2"))
    x.view("f2")[-1, -1:].set(np.array([np.nan], "f2"))
    summary = reductions.summarise(halves)
    assert reductions.first_bad(halves) == (2**16, 2**15 - 1)
    assert reductions.histogram(halves, summary).counts == [halves.size - 1]
    heat = reductions.heat_map(halves, summary)
    assert (heat.has_nan.sum(), heat.has_nan[-1, -1], heat.has_inf.sum()) == (1, True, 0)


WITHOUT_THE_EXTRA = """
    import sys, torch
    x = torch.ones(3, device="cuda", dtype=torch.bfloat16)
    sys.modules["cupy"] = None
    from gpu_magics.cuda.driver import calls
    calls.bindings_installed = lambda: False
    from gpu_magics import describe, to_frame, view
    assert to_frame(x).value.tolist() == [1, 1, 1] and describe(x)["max"] == 1
    assert "PyTorch, on GPU 0" in repr(view(x))
"""
ON_THE_HOST = """
    import sys, numpy
    from gpu_magics import describe, to_frame, view
    for read in to_frame, describe, view:
        read(numpy.ones(3))
    assert not {"cupy", "cuda.bindings.driver"} & set(sys.modules)
"""
AFTER_A_FAULT = """
    import cupy, numpy, pytest
    from gpu_magics import CudaError, describe, to_frame
    x = cupy.empty(4)
    cupy.RawKernel('extern "C" __global__ void fault(int* p) { *p = 1; }', "fault")((1,), (1,), (0,))
    for read in to_frame, describe:
        with pytest.raises(CudaError, match="(?i)illegal"):
            read(x)
    assert to_frame(numpy.ones(2)).value.tolist() == [1, 1]
"""


@pytest.fixture(scope="module", autouse=True)
def children():
    """Start the child processes, which run while the other tests do."""
    with ThreadPoolExecutor() as pool:
        yield {
            source: pool.submit(run_python, source)
            for source in (WITHOUT_THE_EXTRA, AFTER_A_FAULT, ON_THE_HOST)
        }


def test_pytorch_converts_with_neither_cupy_nor_the_bindings(children):
    assert children[WITHOUT_THE_EXTRA].result().returncode == 0


def test_reading_a_host_array_leaves_the_driver_alone(children):
    assert children[ON_THE_HOST].result().returncode == 0


def test_a_fault_is_named_and_host_arrays_still_convert(children):
    assert children[AFTER_A_FAULT].result().returncode == 0
