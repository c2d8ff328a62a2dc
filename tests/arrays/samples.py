"""Seeded arrays of every dtype and layout, and the ways to hand one over as something other than NumPy's."""

import numpy as np

NUMBERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
PACKED = np.dtype([("flag", "u1"), ("mass", "f8"), ("id", ">i4")])
NESTED = np.dtype([("pos", [("x", "f4"), ("y", "f2")]), ("v", "i2", (2,))], align=True)
OTHERS = [">f4", ">i8", "M8[ns]", "S5", "U3", PACKED, NESTED]


def random_bits(rng, dtype, shape):
    """Any bit pattern: subnormals, NaN payloads and the ends of each integer type all turn up."""
    dtype = np.dtype(dtype)
    if dtype.kind in "bU":
        return np.asarray(rng.integers(0, 2, shape)).astype(dtype)
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape).copy()


def random_numbers(rng, dtype, shape):
    """Ordinary values, among them some zeros and, for floats, some NaN and inf."""
    if np.dtype(dtype).kind not in "fc":
        return random_bits(rng, dtype, shape)
    values = np.array(rng.normal(rng.normal() * 50, 10, shape), dtype)
    if values.dtype.kind == "c":
        values.imag = rng.normal(0, 10, shape)
    for special in 0, np.nan, np.inf, -np.inf:
        values[rng.random(shape) < rng.choice([0, 0.01, 0.2])] = special
    return values


def random_shape(rng):
    ndim = rng.choice(5, p=[0.04, 0.24, 0.32, 0.24, 0.16])
    return tuple(int(n) for n in rng.integers(1, [1, 5000, 300, 40, 14][ndim] + 1, ndim))


def random_view(rng, array):
    """Sliced, stepped, reversed, transposed and now and then broadcast or empty."""
    key = []
    for length in array.shape:
        start, stop = sorted(rng.integers(0, length + 1, 2))
        step = int(rng.choice([2, 3, 50, -1, -2]))
        key.append([slice(None), slice(None), slice(start, stop), slice(None, None, step)][rng.integers(4)])
    view = array[(*key, ...)]
    if rng.random() < 0.15:
        view = np.broadcast_to(view, (3, *view.shape))
    return view.transpose(rng.permutation(view.ndim)) if rng.random() < 0.5 else view


def views(dtype, count, make=random_bits):
    rng = np.random.default_rng(list(str(dtype).encode()))
    return [random_view(rng, make(rng, dtype, random_shape(rng))) for _ in range(count)]


def same_bits(actual, expected):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.names:  # padding holds nothing
        return all(same_bits(actual[name], expected[name]) for name in expected.dtype.names)
    return actual.tobytes() == expected.tobytes()


class ByInterface:
    """`view`'s layout over the memory at `address`, known only by the CUDA array interface."""

    def __init__(self, view, address, owner):
        self.owner = owner
        self.__cuda_array_interface__ = {**view.__array_interface__, "data": (address, False)}


class ByDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def on_gpu(view):
    """The same values and the same strides, in device memory."""
    import cupy

    if not view.size:
        return ByInterface(view, 0, None)
    low, high = np.lib.array_utils.byte_bounds(view)
    skew = low % 16  # so that what is misaligned stays so
    memory = cupy.empty(skew + high - low, "u1")
    cupy.cuda.runtime.memcpy(memory.data.ptr + skew, low, high - low, cupy.cuda.runtime.memcpyHostToDevice)
    return ByInterface(view, memory.data.ptr + skew + view.ctypes.data - low, memory)
