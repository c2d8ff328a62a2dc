"""Views of CUDA memory that C++ owns."""

import ctypes
from math import prod
from typing import Any

import numpy as np

from gpu_magics.cpp.addresses import address_of, integers, read_host, restype_hint, shape_of
from gpu_magics.cpp.array_protocols import Exported
from gpu_magics.cpp.c_types import dtype_of, is_bfloat16
from gpu_magics.cuda import devices
from gpu_magics.cuda.driver.pointers import Region, locate, region_at
from gpu_magics.cuda.error import CudaError
from gpu_magics.cuda.presence import require_cuda
from gpu_magics.errors import BadType, BadValue
from gpu_magics.libraries import narrow_floats
from gpu_magics.libraries.base import Allocation, ArrayFacts, DeviceBuffer
from gpu_magics.libraries.layout import byte_range, contiguous_steps, field, sliced


def from_pointer(address: Any, shape: Any, dtype: Any, *, strides: Any = None) -> "PointerView":
    """Make a view of device, managed or pinned memory that other code owns. Nothing is copied.

    `address` is an integer or a ctypes pointer. `dtype` is a C name ("double"; "float2" is complex; "float3"
    and "int2" have fields), a NumPy dtype or a `ctypes.Structure`. `strides` are in bytes, so a pitched image
    has `strides=(pitch, 4)`. The range is checked now and before every read: a wrong address or length, or
    memory that has been freed since, is a ValueError.
    """
    layout = layout_of(address, shape, dtype, strides)
    require_cuda("from_pointer")
    if not prod(layout.shape):
        return PointerView(layout._replace(device=devices.device().number), None, ())
    start, nbytes = byte_range(layout)
    if not layout.address:
        raise BadValue("the pointer is null")
    try:
        region = locate(start, nbytes)
    except BadValue as error:
        raise BadValue(f"{error}{restype_hint(layout.address)}") from None
    if region.mapped_elsewhere:
        raise BadValue(
            f"the device has another address for the pinned memory at {layout.address:#x}; "
            "pass the one from cudaHostGetDevicePointer"
        )
    allocation = Allocation(None if region.kind == "pinned" else region.device, start, nbytes)
    return PointerView(layout._replace(device=region.device), region, (allocation,))


def from_device_vec(address: Any, dtype: Any) -> "PointerView":
    """Make a view of a C++ `device_vec<T>` from the host address of that object: `{size_t size; T* data;}`.

    It shows the memory that the vector has now. After the vector has grown, make the view again.
    """
    address = address_of(address)
    layout_of(0, 0, dtype)  # refuses a bad dtype first
    if (region := region_at(address)) and region.kind == "device":
        raise BadValue(f"{address:#x} is a device address, not a device_vec's; use from_pointer")
    members = read_host(address, 2 * ctypes.sizeof(ctypes.c_void_p))
    if members is None:
        raise BadValue(f"there is no device_vec at {address:#x}, which cannot be read{restype_hint(address)}")
    size, data = members.view(np.uintp).tolist()
    try:
        return from_pointer(data, size, dtype)
    except BadValue as error:
        raise BadValue(
            f"the device_vec at {address:#x} has size {size:,} and data {data:#x}: {error}"
        ) from None


class PointerView(Exported):
    """Memory that we do not own. Integers, slices and field names select a part of it, as in NumPy."""

    def __init__(
        self, layout: DeviceBuffer, region: Region | None, allocations: tuple[Allocation, ...]
    ) -> None:
        self._layout, self._region, self._allocations = layout, region, allocations

    def __repr__(self) -> str:
        return f"PointerView({self._summary()}{'' if self._is_alive() else ', freed'})"

    def __reduce__(self) -> Any:
        raise BadType("a view of C++ memory is not valid in another process; keep to_numpy(view) instead")

    def __getitem__(self, key: Any) -> "PointerView":
        return PointerView(_part(self._layout, key), self._region, self._allocations)

    def _is_alive(self) -> bool:
        if self._region is None:
            return True
        try:
            now = region_at(self._allocations[0].address)
        except CudaError:  # after a fatal error the driver cannot answer, but nothing was freed
            return True
        return now is not None and now.identity == self._region.identity

    def _facts(self) -> ArrayFacts:
        dtype = str(self.dtype) if self._layout.values is None else "bfloat16"
        return ArrayFacts(self.shape, dtype, self._allocations if self._is_alive() else ())

    def _buffer(self) -> DeviceBuffer:
        if self.size:
            if not self._is_alive():
                raise BadValue(
                    f"the memory at {self.ptr:#x} was freed after this view was made; make a new view"
                )
            locate(*byte_range(self._layout))
        return self._layout


def layout_of(address: Any, shape: Any, dtype: Any, strides: Any = None) -> DeviceBuffer:
    """Check the arguments of `from_pointer`, and describe the memory. The device is not known yet."""
    shape = shape_of(shape)
    stored, values = narrow_floats.decoding("bfloat16") if is_bfloat16(dtype) else (dtype_of(dtype), None)
    if strides is None:
        strides = [stored.itemsize * step for step in contiguous_steps(shape)]
    strides = integers(strides, "strides")
    if len(strides) != len(shape):
        raise BadValue(f"the shape {shape} needs a stride for each axis, not {strides}")
    return _aligned(DeviceBuffer(address_of(address), shape, strides, stored, 0, None, values))


def _aligned(layout: DeviceBuffer) -> DeviceBuffer:
    """Refuse misaligned numbers, because loading one in a kernel is a fatal CUDA error."""
    size = layout.dtype.itemsize if layout.dtype.kind in "iufc" else 1
    if layout.address % size:
        raise BadValue(
            f"{layout.address:#x} is not aligned for {layout.dtype}, which needs a multiple of {size}"
        )
    if any(stride % size for stride in layout.strides):
        raise BadValue(
            f"strides are in bytes: {layout.strides} must be multiples of {size} for {layout.dtype}"
        )
    return layout


def _part(buffer: DeviceBuffer, key: Any) -> DeviceBuffer:
    if isinstance(key, str):
        if key not in (names := buffer.dtype.names or ()):
            raise BadValue(f"there is no field {key!r}; the fields are: {', '.join(names) or 'none'}")
        return _aligned(field(buffer, key))
    keys = key if isinstance(key, tuple) else (key,)
    if len(keys) > len(buffer.shape):
        raise IndexError(f"too many indices for the shape {buffer.shape}")
    return sliced(buffer, (*keys, *[slice(None)] * (len(buffer.shape) - len(keys))))
