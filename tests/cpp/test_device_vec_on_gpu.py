import copy
import ctypes
import gc
import pickle

import numpy as np
import pytest

import gpu_magics as gm
from gpu_magics import DeviceVec, compat
from gpu_magics.cuda.driver.pointers import region_at
from tests.support.spin import spin

pytestmark = pytest.mark.gpu
SCALE = """
#include "gpu_magics.h"
CUBOTH float twice(float x) { return 2 * x; }
extern "C" __global__ void scale(float* values) { values[threadIdx.x] = twice(values[threadIdx.x]); }
"""


@pytest.fixture
def cupy():
    import cupy

    return cupy


def test_it_holds_a_copy_of_any_array(cupy):
    vec = DeviceVec(cupy.arange(6).reshape(2, 3).T, "float")
    assert isinstance(vec, DeviceVec)
    assert (vec.size, len(vec), vec.nbytes, vec.dtype) == (6, 6, 24, np.float32)
    assert vec.download().tolist() == gm.to_frame(vec)["value"].tolist() == [0, 3, 1, 4, 2, 5]
    assert repr(vec) == f"DeviceVec(shape=(6,), dtype=float32, device=0, ptr={vec.ptr:#x})"
    assert gm.to_frame(DeviceVec([(1, 2, 3)], "float3")).to_dict("records") == [{"x": 1, "y": 2, "z": 3}]
    assert DeviceVec([], "int").copy().download().shape == (0,)


@pytest.mark.parametrize("twin_of", [DeviceVec.copy, copy.copy, lambda vec: pickle.loads(pickle.dumps(vec))])
def test_copies_are_deep(twin_of):
    vec = DeviceVec([1, 2])
    twin = twin_of(vec)
    vec.upload([8, 9])
    assert twin.download().tolist() == [1, 2]


def test_an_upload_grows_it_and_never_shrinks_it():
    vec = DeviceVec([1, 2], "int")
    vec.upload([3, 4, 5])
    address = vec.ptr
    vec.upload([6])
    assert (vec.ptr, vec.download().tolist()) == (address, [6, 4, 5])
    with pytest.raises(ValueError, match=r"int32 cannot hold the value 0\.5"):
        vec.upload([0.5] * 10)
    assert vec.download().tolist() == [6, 4, 5]


def test_free_returns_the_memory_and_leaves_an_empty_vector(cupy):
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        vec = DeviceVec.empty(1024, "double")
        assert pool.used_bytes() == 8192
        vec.free()
        vec.free()
        assert (pool.used_bytes(), vec.size, vec.ptr) == (0, 0, 0)
    vec.upload([1])
    assert vec.download().tolist() == [1]


def test_as_a_kernel_argument_also_after_growing(cupy):
    scale = cupy.RawKernel(SCALE, "scale", (f"-I{gm.get_include()}",))
    vec = DeviceVec([1], "float")
    vec.upload(np.arange(1000))
    scale((1,), (1000,), (vec,))
    assert vec.download().tolist() == list(range(0, 2000, 2))
    with pytest.raises(TypeError):
        vec += 1


@pytest.mark.parametrize("declared", [None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_float)])
def test_as_a_ctypes_argument(tracker, declared):
    add_one = tracker["add_one"]
    if declared:
        add_one.argtypes = declared, ctypes.c_int
    vec = DeviceVec([1, 2], "float")
    assert add_one(vec, 2) == 0
    assert vec.download(np.zeros(3, "f4")).tolist() == [2, 3, 0]


def test_other_libraries_share_its_memory(cupy):
    import torch

    vec = DeviceVec([1, 2], "float")
    cupy.asarray(vec)[0] = 5
    torch.as_tensor(vec, device="cuda")[1] = 6
    assert vec.download().tolist() == [5, 6]
    tensor = torch.from_dlpack(vec)
    assert tensor.data_ptr() == vec.ptr
    vec.free()
    DeviceVec([0, 0], "float")
    assert tensor.tolist() == [5, 6]


def test_copies_on_a_stream_are_queued_in_order(cupy):
    import torch

    stream = cupy.cuda.Stream(non_blocking=True)
    source, out, vec = gm.pinned_array(4, "int"), gm.pinned_array(4, "int"), DeviceVec.empty(4, "int")
    source[:], out[:] = 1, 0
    with stream:
        spin(0.5)
    vec.upload(source, stream)
    vec.download(out, stream.ptr)
    assert not stream.done
    assert out.tolist() == [0] * 4
    stream.synchronize()
    assert out.tolist() == [1] * 4

    of_torch = torch.cuda.Stream()
    fresh = vec.download(stream=of_torch)
    of_torch.synchronize()
    assert (fresh.tolist(), region_at(fresh.ctypes.data).kind) == ([1] * 4, "pinned")


def test_memory_is_not_reused_under_a_queued_copy(cupy):
    stream, out, vec = (
        cupy.cuda.Stream(non_blocking=True),
        gm.pinned_array(4, "int"),
        DeviceVec([7] * 4, "int"),
    )
    with stream:
        spin(0.1)
    vec.download(out, stream)
    address = vec.ptr
    del vec
    assert cupy.empty(4, "i4").data.ptr != address
    stream.synchronize()
    assert out.tolist() == [7] * 4


def test_a_graph_capture_takes_queued_copies_and_refuses_waiting_ones(cupy):
    stream, source, vec = (
        cupy.cuda.Stream(non_blocking=True),
        gm.pinned_array(2, "int"),
        DeviceVec([0, 0], "int"),
    )
    with stream:
        stream.begin_capture()
        vec.upload(source, stream)
        with pytest.raises(RuntimeError, match="capture"):
            vec.upload(source)
        graph = stream.end_capture()
        source[:] = 3, 4
        graph.launch()
    assert vec.download().tolist() == [3, 4]


def test_an_unsuitable_out_is_refused():
    vec = DeviceVec([1, 2], "float")
    for out in np.zeros(2), [0, 0]:
        with pytest.raises(TypeError, match="NumPy array of float32"):
            vec.download(out)
    for out in np.zeros(1, "f4"), np.zeros(4, "f4")[::2], np.frombuffer(bytes(8), "f4"):
        with pytest.raises(ValueError, match="room for 2 elements"):
            vec.download(out)


@pytest.mark.parametrize("flags", [0, 1, 4])
def test_a_pinned_array_lives_as_long_as_its_views(flags):
    from cuda.bindings import driver

    array = gm.pinned_array((2, 3), "float3", flags=flags)
    assert (type(array), array.shape, array.dtype.names) == (np.ndarray, (2, 3), ("x", "y", "z"))
    address, xs = array.ctypes.data, array["x"]
    # The driver may add "mapped" and "portable" itself.
    assert driver.cuMemHostGetFlags(address)[1] & (flags | 4) == flags
    del array
    assert region_at(address).kind == "pinned"
    del xs
    gc.collect()
    assert region_at(address) is None


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", "u8", "c8", "c16"])
def test_swap_endian_stays_on_the_device(cupy, dtype):
    host = np.arange(24).astype(dtype).reshape(4, 6)
    for view in lambda x: x, lambda x: x.T[::-2], lambda x: x[1, 1], lambda x: x[:0]:
        swapped = compat.swap_endian(view(cupy.asarray(host)))
        assert (type(swapped), swapped.dtype, swapped.shape) == (cupy.ndarray, dtype, view(host).shape)
        assert swapped.get().tobytes() == view(host).byteswap().tobytes()


def test_swap_endian_keeps_the_kind_of_array():
    import torch

    tensor = compat.swap_endian(torch.tensor([1.0], dtype=torch.bfloat16, device="cuda"))
    assert (tensor.is_cuda, tensor.dtype, tensor.view(torch.uint16).item()) == (True, torch.bfloat16, 0x803F)
    vec = compat.swap_endian(DeviceVec([(1, 2)], "short2"))
    assert vec.download().tolist() == [(256, 512)]
