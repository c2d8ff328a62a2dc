"""CuPy: dense and sparse arrays; default, custom and async pools; FFT plans."""

import gc
import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import memory
from numpy.typing import NDArray

from gpu_magics.cuda.driver import async_pool
from gpu_magics.cuda.driver.contexts import Context, primary_contexts
from gpu_magics.cuda.error import CudaError
from gpu_magics.libraries import library_of
from gpu_magics.libraries.base import Allocation, ArrayFacts, DeviceBuffer, Level, Library, PeakMeter, Pool
from gpu_magics.libraries.numpy_library import decodable, dtype_name, widened
from gpu_magics.libraries.peaks import CounterMeter, Counters, SharedCounter

_DEFAULT, _CUSTOM, _ASYNC = "CuPy", "CuPy custom", "CuPy async"
# A pool over one of these holds memory that is counted elsewhere, or that may not be on the device at all.
_INDIRECT_ALLOCATORS = (memory.malloc_managed, memory.malloc_system, memory.malloc_async)
_ALLOCATION_FAILED = 2


class _KnownPool(NamedTuple):
    reference: "weakref.ref[Any]"
    device: int
    name: str


class _Pools:
    """The per-device pools that we have come across. CuPy keeps no list of them."""

    def __init__(self) -> None:
        self._known: dict[int, _KnownPool] = {}
        self.async_in_use = False

    def learn(self, pool: Any) -> None:
        """Find a MemoryPool's parts without its methods, which start CUDA and see only the current device."""
        name = _DEFAULT if pool is cupy.get_default_memory_pool() else _CUSTOM
        for parts in gc.get_referents(pool):
            for device, part in enumerate(parts if type(parts) in (tuple, list) else ()):
                self._add(part, device, name)

    def learn_current(self) -> bool:
        """Return whether CuPy allocates from a pool now, where we can see it."""
        self.learn(cupy.get_default_memory_pool())
        allocator = cupy.cuda.get_allocator()
        owner = getattr(allocator, "__self__", None)
        if allocator is memory.malloc_async or isinstance(owner, memory.MemoryAsyncPool):
            self.async_in_use = True
            return True
        if isinstance(owner, memory.MemoryPool):
            self.learn(owner)
            return True
        return False

    def name_of(self, block: Any) -> str:
        if type(block) is memory.MemoryAsync:
            self.async_in_use = True
            return _ASYNC
        if type(block) is not memory.PooledMemory or (part := block.pool()) is None:
            return ""
        if id(part) not in self._known:
            self.learn(cupy.get_default_memory_pool())
            self._add(part, block.device_id, _CUSTOM)
        return self._known[id(part)].name

    def alive(self) -> list[tuple[Any, _KnownPool]]:
        known = self._known.copy().values()  # the monitor's thread reads this too
        return [(part, pool) for pool in known if pool.name and (part := pool.reference()) is not None]

    def _add(self, part: Any, device: int, name: str) -> None:
        if (key := id(part)) not in self._known:
            indirect = any(held is each for held in gc.get_referents(part) for each in _INDIRECT_ALLOCATORS)
            reference = weakref.ref(part, lambda _: self._known.pop(key, None))
            self._known[key] = _KnownPool(reference, device, "" if indirect else name)


_pools = _Pools()


def _async_counters(reset: bool) -> dict[int, Counters]:
    counters = {}
    with suppress(CudaError):  # after a fatal error the driver no longer answers
        for context in primary_contexts() if _pools.async_in_use else ():
            pool = async_pool.read(context.device, reset_peak=reset)
            counters[context.device] = Counters(pool.used, max(pool.peak, pool.used))
    return counters


_async_counter = SharedCounter(_async_counters)


class _Meter(cupy.cuda.MemoryHook, PeakMeter):  # type: ignore[misc]
    """CuPy's pools have no peak counter, so this looks at them after each allocation on this thread."""

    def __init__(self, may_reset: bool) -> None:
        self.name = f"gpu_magics meter {id(self)}"
        self._async = CounterMeter(_async_counter, reset=may_reset)
        self._parts: dict[int, list[Any]] = {}
        self._start_interval()
        self.__enter__()

    def alloc_postprocess(self, **allocation: int) -> None:
        self._explained += allocation["mem_size"]

    def malloc_postprocess(self, **allocation: int) -> None:
        if cupy.cuda.get_allocator() is not self._allocator:
            self._look_for_pools()
        device = cupy.cuda.runtime.getDevice()  # the hook's own device_id is wrong with several GPUs
        if device not in self._parts:
            self._look_for_pools()
        in_use = 0
        for part in self._parts.get(device, ()):
            in_use += part.used_bytes()
        if in_use > self._peaks[device]:
            self._peaks[device] = in_use

    def read(self) -> dict[int, Level]:
        peaks, exact, explained = self._peaks, self._exact, self._explained
        self._start_interval()
        # Growth that the hook did not see came from another thread, which may have gone higher.
        exact &= self._explained <= explained
        levels = {
            device: Level(now, max(now, peaks[device]), exact and self._exact and now <= peaks[device])
            for device, now in self._peaks.items()
        }
        for device, extra in self._async.read().items():
            pooled = levels.get(device, Level(0, 0, True))
            one_was_steady = pooled.peak == pooled.in_use == 0 or extra.peak == 0
            peak = max(pooled.peak, extra.peak, pooled.in_use + extra.in_use)
            levels[device] = Level(
                pooled.in_use + extra.in_use, peak, pooled.exact and extra.exact and one_was_steady
            )
        return levels

    def close(self) -> None:
        self._async.close()
        self._parts = {}
        with suppress(KeyError):
            self.__exit__(None, None, None)

    def _start_interval(self) -> None:
        self._exact = True
        self._look_for_pools()
        self._peaks = Counter(
            {d: sum(part.used_bytes() for part in parts) for d, parts in self._parts.items()}
        )
        self._explained = sum(part.total_bytes() for parts in self._parts.values() for part in parts)

    def _look_for_pools(self) -> None:
        self._allocator = cupy.cuda.get_allocator()
        self._exact &= _pools.learn_current()
        self._parts = {}
        for part, pool in _pools.alive():
            self._parts.setdefault(pool.device, []).append(part)


def _plan_cache(context: Context) -> Any:
    """This thread's FFT plans on a device. Without cuFFT loaded there are none, and asking would load it."""
    if "cupy.cuda.cufft" not in sys.modules:
        return None
    with context:
        return cupy.fft.config.get_plan_cache()


def _parts(array: Any) -> list[Any]:
    if issubclass(type(array), cupy.ndarray):
        return [array]
    return [
        part for part in object.__getattribute__(array, "__dict__").values() if type(part) is cupy.ndarray
    ]


# A subclass may override any attribute, so they are read through the base class.
_data, _shape, _dtype = (getattr(cupy.ndarray, name).__get__ for name in ("data", "shape", "dtype"))


def _allocations(array: Any) -> tuple[Allocation, ...]:
    block = _data(array).mem
    if type(block) is memory.UnownedMemory and (lender := library_of(type(block._owner))):
        return lender.facts(block._owner).allocations  # such as RMM's buffer, which its pool counts
    address, size = block.ptr, block.size
    return (Allocation(block.device_id, address, size, _pools.name_of(block)),) if address and size else ()


class CuPy(Library):
    name = "CuPy"

    def array_types(self) -> tuple[type, ...]:
        sparse = getattr(sys.modules.get("cupyx.scipy.sparse"), "spmatrix", None)
        return (cupy.ndarray, sparse) if sparse else (cupy.ndarray,)

    def facts(self, array: Any) -> ArrayFacts:
        parts = _parts(array)
        allocations = sum(map(_allocations, parts), ())
        if parts and parts[0] is array:
            return ArrayFacts(_shape(array), dtype_name(_dtype(array)), allocations)
        stored = object.__getattribute__(array, "__dict__")
        dtype = dtype_name(stored["data"].dtype) if "data" in stored else ""
        return ArrayFacts(tuple(stored.get("_shape", ())), dtype, allocations)

    def container_types(self) -> tuple[type, ...]:
        return (memory.MemoryPool,)

    def members(self, container: Any) -> Iterable[tuple[str, object]]:
        _pools.learn(container)  # it may hold cached blocks that no array leads to
        return ()

    def pools(self, contexts: Sequence[Context]) -> list[Pool]:
        _pools.learn_current()
        in_use: Counter[tuple[int, str]] = Counter()
        taken: Counter[tuple[int, str]] = Counter()
        for part, pool in _pools.alive():
            in_use[pool.device, pool.name] += part.used_bytes()
            taken[pool.device, pool.name] += part.total_bytes()
        plans: dict[int, int] = {}
        for context in contexts:
            with suppress(CudaError, cupy.cuda.runtime.CUDARuntimeError):  # after a fatal error
                if (cache := _plan_cache(context)) is not None:
                    plans[context.device] = cache.get_curr_memsize()
                if _pools.async_in_use:
                    key = context.device, _ASYNC
                    in_use[key], taken[key], _ = async_pool.read(context.device)
        pools = []
        for (device, name), used in sorted(in_use.items()):
            if taken[device, name]:
                held_by_plans = plans.pop(device) if 0 < plans.get(device, 0) <= used else 0
                pools.append(Pool(device, name, used, max(taken[device, name] - used, 0), held_by_plans))
        return pools

    def release_caches(self, contexts: Sequence[Context]) -> None:
        _pools.learn_current()
        for context in contexts:
            with context:
                if (cache := _plan_cache(context)) is not None:
                    cache.clear()
                for part, pool in _pools.alive():
                    if pool.device == context.device:
                        part.free_all_blocks()
                if _pools.async_in_use:
                    cupy.cuda.runtime.deviceSynchronize()  # a free counts only once its stream has reached it
                    async_pool.trim(context.device)

    def peak_meter(self, *, may_reset: bool) -> PeakMeter:
        _pools.learn_current()
        return _Meter(may_reset)

    def is_out_of_memory(self, error: BaseException) -> bool:
        from_cuda = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
        if isinstance(error, from_cuda):
            return bool(error.status == _ALLOCATION_FAILED)
        in_a_library = type(error).__module__.startswith("cupy") and "_ALLOC_FAILED" in str(error)
        return in_a_library or isinstance(error, memory.OutOfMemoryError)

    def current_streams(self, context: Context) -> Iterable[int]:
        return (cupy.cuda.get_current_stream(context.device).ptr,)

    def wait_unaided(self, array: Any) -> bool:
        device = _parts(array)[0].device
        if cupy.cuda.get_current_stream(device.id).is_capturing():
            return False
        device.synchronize()
        return True

    def device_buffer(self, array: Any) -> DeviceBuffer | None:
        if not isinstance(array, cupy.ndarray):
            return None
        data = array.data
        return decodable(
            DeviceBuffer(data.ptr, array.shape, array.strides, array.dtype, data.device_id, array)
        )

    def host_copy(self, array: Any) -> NDArray[Any]:
        return widened(array.get(), copy=False)

    def is_table(self, array: Any) -> bool:
        return not isinstance(array, cupy.ndarray)

    def table(self, array: Any) -> Mapping[str, NDArray[Any]]:
        matrix = array.tocsc() if array.format == "dia" else array
        if matrix.format == "coo":
            rows, columns = matrix.row.get(), matrix.col.get()
        else:
            counts, minor = np.diff(matrix.indptr.get()), matrix.indices.get()
            major = np.repeat(np.arange(len(counts)), counts)
            rows, columns = (major, minor) if matrix.format == "csr" else (minor, major)
        entries = min(len(rows), len(columns))  # the arrays may have spare room at the end
        return {
            "row": rows[:entries].astype(np.int64),
            "column": columns[:entries].astype(np.int64),
            "value": matrix.data.get()[:entries],
        }


LIBRARY = CuPy()
