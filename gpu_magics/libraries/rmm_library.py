"""RMM, the allocator under cuDF. Its pool tells the bytes in use only if statistics are enabled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import rmm

from gpu_magics.cuda.driver.contexts import Context
from gpu_magics.cuda.driver.pointers import region_at
from gpu_magics.cuda.error import CudaError
from gpu_magics.libraries.base import Allocation, ArrayFacts, DeviceBuffer, Library, Pool

_NAME = "RMM"


def _layers(resource: Any) -> dict[type, Any]:
    """Return a resource and its upstream resources, by type, outermost first."""
    layers: dict[type, Any] = {}
    while resource is not None:
        layers.setdefault(type(resource), resource)
        resource = getattr(resource, "upstream_mr", None)
    # Managed memory may be on the host, so it has no place in a device's ledger.
    return {} if rmm.mr.ManagedMemoryResource in layers else layers


def _pool(device: int, layers: dict[type, Any]) -> Pool | None:
    pool, statistics = layers.get(rmm.mr.PoolMemoryResource), layers.get(rmm.mr.StatisticsResourceAdaptor)
    if statistics is None:
        return pool and Pool(device, _NAME, pool.pool_size(), 0, releasable=False, split_known=False)
    in_use = statistics.allocation_counts.current_bytes
    if pool is None:
        return Pool(device, _NAME, in_use, 0, releasable=False)
    above_pool = rmm.mr.PoolMemoryResource in _layers(statistics)
    in_use = in_use if above_pool else pool.pool_size()
    return Pool(device, _NAME, in_use, pool.pool_size() - in_use, releasable=False, split_known=above_pool)


def _device_of(buffer: Any) -> int | None:
    try:
        region = region_at(buffer.ptr)
    except CudaError:  # a lost context
        return None
    return region.device if region else None


class Rmm(Library):
    name = _NAME

    def array_types(self) -> tuple[type, ...]:
        return (rmm.DeviceBuffer,)

    def facts(self, array: Any) -> ArrayFacts:
        if (device := _device_of(array)) is None:
            return ArrayFacts((array.size,), "uint8", ())
        counted = _pool(device, _layers(rmm.mr.get_per_device_resource(device))) is not None
        allocation = Allocation(device, array.ptr, array.capacity(), _NAME if counted else "")
        return ArrayFacts((array.size,), "uint8", (allocation,))

    def pools(self, contexts: Sequence[Context]) -> list[Pool]:
        devices = {context.device for context in contexts}
        pools = (_pool(device, _layers(rmm.mr.get_per_device_resource(device))) for device in sorted(devices))
        return [pool for pool in pools if pool and pool.in_use + pool.cached]

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError) and "out_of_memory" in str(error)

    def device_buffer(self, array: Any) -> DeviceBuffer | None:
        if not array.size or (device := _device_of(array)) is None:
            return None
        return DeviceBuffer(array.ptr, (array.size,), (1,), np.dtype(np.uint8), device, array)

    def host_copy(self, array: Any) -> np.ndarray:
        return np.asarray(array.copy_to_host())
