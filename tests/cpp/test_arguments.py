"""Types, addresses and data: all that is settled before the device is asked."""

import ctypes

import numpy as np
import pytest

import gpu_magics as gm
from gpu_magics.cpp.c_types import dtype_of
from gpu_magics.cpp.elements import host_elements
from tests.cpp.building import Settings
from tests.stand_in.driver_memory import HOST_MEMORY, Region


@pytest.mark.parametrize(
    ("names", "dtype"),
    [
        (["float", "const float", "f4", ctypes.c_float, np.float32], "f4"),
        (["double", float], "f8"),
        (["int", "int32_t", "std::int32_t", "signed"], "i4"),
        (["unsigned", "unsigned int"], "u4"),
        (["char", "int8"], "i1"),
        (["unsigned char", "uint8_t"], "u1"),
        (["long long", "long long int", "__int64"], "i8"),
        (
            ["long long unsigned int", "size_t", "float *", ctypes.POINTER(ctypes.c_int), ctypes.c_char_p],
            "u8",
        ),
        (["half", "__half"], "f2"),
        (["float2", "cufftComplex", "thrust::complex<float>"], "c8"),
        (["double2", "std::complex<double>"], "c16"),
        (["int2"], "i4,i4"),
        (["float3"], "f4,f4,f4"),
        (["float4"], "f4,f4,f4,f4"),
        (["uchar4"], "u1,u1,u1,u1"),
        (["ulonglong2"], "u8,u8"),
    ],
)
def test_c_names(names, dtype):
    expected = np.dtype(list(zip("xyzw", dtype.split(","), strict=False)) if "," in dtype else dtype)
    assert [dtype_of(name) for name in names] == [expected] * len(names)


def test_a_structure_keeps_its_layout():
    class Scene(Settings):
        _fields_ = (("name", ctypes.c_char * 5), ("grid", ctypes.c_float * 3 * 2), ("inner", Settings * 2))

    scene = Scene(kind=7, step=0.5, name=b"lake", heights=ctypes.cast(4096, ctypes.POINTER(ctypes.c_float)))
    scene.grid[1][2], scene.inner[1].corner[1] = 3, -4
    (read,) = np.frombuffer(scene, dtype_of(Scene))
    assert (read["kind"], read["step"], read["name"], read["heights"]) == (7, 0.5, b"lake", 4096)
    assert (read["grid"][1, 2], read["inner"][1]["corner"][1]) == (3, -4)


class Bits(ctypes.Structure):
    _fields_ = (("flag", ctypes.c_int, 1),)


class Either(ctypes.Union):
    _fields_ = (("whole", ctypes.c_int), ("real", ctypes.c_float))


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((4096, 1, "flaot"), TypeError, "'flaot' is not an element type"),
        ((4096, 1, None), TypeError, "not an element type"),
        ((4096, 1, object), TypeError, "not an element type"),
        ((4096, 1, Bits), TypeError, "bit fields"),
        ((4096, 1, Either), TypeError, "union"),
        ((4096.0, 1, "float"), TypeError, "an address is an integer or a ctypes pointer, not float"),
        ((-4096, 1, "float"), ValueError, "restype"),
        ((4098, 1, "float"), ValueError, "not aligned"),
        ((4100, 1, "float2"), ValueError, "multiple of 8"),
        ((4096, -1, "float"), ValueError, "negative"),
        ((4096, 1e3, "float"), TypeError, "a shape is an integer"),
    ],
)
def test_from_pointer_refuses(arguments, error, cause):
    with pytest.raises(error, match=cause):
        gm.from_pointer(*arguments)


def test_strides_are_bytes_and_one_for_each_axis():
    with pytest.raises(ValueError, match="strides are in bytes"):
        gm.from_pointer(4096, (2, 128), "float", strides=(128, 1))
    with pytest.raises(ValueError, match="a stride for each axis"):
        gm.from_pointer(4096, (2, 128), "float", strides=512)


def test_pinned_memory_that_a_kernel_would_fault_on(machine):
    machine.driver.regions.append(Region(2**40, 16, HOST_MEMORY, device_offset=4096))
    with pytest.raises(ValueError, match="cudaHostGetDevicePointer"):
        gm.from_pointer(2**40, 4, "float")


@pytest.mark.parametrize("address", [None, 64, 2**63])
def test_an_unreadable_device_vec_is_no_crash(address):
    with pytest.raises(ValueError, match="there is no device_vec at"):
        gm.from_device_vec(address, "float")


@pytest.mark.parametrize(
    ("data", "dtype", "expected"),
    [
        ([0.5, 2], "float", [0.5, 2]),
        ([1, 2**63 + 1], "uint64_t", [1, 2**63 + 1]),
        (np.array([[1, 2], [3, 4]], ">i4").T, None, [1, 3, 2, 4]),
        (np.array([1.0, 2.0]), "short", [1, 2]),
        (np.array([1.0, 2.0]), "float2", [1, 2]),
        ([(1, 2), (3, 4)], "float2", [1 + 2j, 3 + 4j]),
        ([[1, 2, 3]], "int3", [(1, 2, 3)]),
        (np.arange(6).reshape(3, 2).T, "float3", [(0, 2, 4), (1, 3, 5)]),
        ((ctypes.c_short * 2)(1, 2), None, [1, 2]),
        (range(0), "float3", []),
    ],
)
def test_data_for_a_vector(data, dtype, expected):
    values = host_elements(data, dtype and dtype_of(dtype))
    assert values.tolist() == expected
    assert values.dtype.isnative
    assert dtype is None or values.dtype == dtype_of(dtype)


@pytest.mark.parametrize(
    ("data", "dtype", "cause"),
    [
        (100, "float", r"DeviceVec\.empty\(100"),
        ([0.5], "int", "cannot hold the value 0.5"),
        ([(0.5, 1)], "int2", "cannot hold the value 0.5"),
        (np.array([np.nan]), "int", "cannot hold the value nan"),
        (np.array([300]), "unsigned char", "cannot hold the value 300"),
        (np.array([1e300]), "float", r"cannot hold the value 1e\+300"),
        ([-1], "unsigned", "does not hold elements of uint32"),
        ([1j], "float", "cannot become float32"),
        (np.zeros(4), "float3", "cannot become"),
        ([[1], [1, 2]], "int", "does not hold elements"),
    ],
)
def test_data_that_would_change_is_refused(data, dtype, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        host_elements(data, dtype_of(dtype))


def test_pinned_array_refuses():
    with pytest.raises(ValueError, match="portable"):
        gm.pinned_array(4, "float", flags=8)
    with pytest.raises(MemoryError, match="this pinned array needs"):
        gm.pinned_array(2**50, "float")


@pytest.mark.no_gpu
def test_without_a_gpu_each_says_why():
    for needs_a_gpu in (
        lambda: gm.DeviceVec([1]),
        lambda: gm.DeviceVec.empty(1, "float"),
        lambda: gm.pinned_array(1, "float"),
        lambda: gm.from_pointer(2**40, 1, "float"),
    ):
        with pytest.raises(RuntimeError, match=r"needs a GPU\. No GPU: "):
            needs_a_gpu()
