"""CuPy: dense and sparse arrays; default, custom and async pools; FFT plans."""

import gc
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import memory

from gpu_magics.cuda.driver import async_pool
from gpu_magics.cuda.driver.contexts import Context, primary_contexts
from gpu_magics.cuda.error import CudaError
from gpu_magics.libraries.base import Allocation, ArrayFacts, Borrower, DeviceBuffer, PickleRecipe, Pool
from gpu_magics.libraries.layout import byte_range
from gpu_magics.libraries.numpy_library import decodable, dtype_name, widened
from gpu_magics.libraries.peaks import CounterMeter, Counters, Level, PeakMeter, SharedCounter

_DEFAULT, _CUSTOM, _ASYNC = "CuPy", "CuPy custom", "CuPy async"
# A pool over one of these holds memory that is counted elsewhere, or that may not be on the device at all.
_INDIRECT_ALLOCATORS = (memory.malloc_managed, memory.malloc_system, memory.malloc_async)
_ALLOCATION_FAILED = 2


class _DevicePool(NamedTuple):
    """The part of a MemoryPool that serves one device."""

    reference: "weakref.ref[Any]"
    device: int
    name: str  # empty if it allocates from one of _INDIRECT_ALLOCATORS


def _device_pools(pool: Any) -> list[Any]:
    """Return a MemoryPool's part for each device. Its methods would start CUDA, and see only one device."""
    return [part for parts in gc.get_referents(pool) if type(parts) in (tuple, list) for part in parts]


@lru_cache(64)
def _identify(reference: "weakref.ref[Any]", device: int) -> _DevicePool:
    part = reference()
    if any(held is each for held in gc.get_referents(part) for each in _INDIRECT_ALLOCATORS):
        return _DevicePool(reference, device, "")
    is_default = part in _device_pools(cupy.get_default_memory_pool())
    return _DevicePool(reference, device, _DEFAULT if is_default else _CUSTOM)


class _PoolRegistry:
    """The pools that we know of. CuPy keeps no list of them."""

    def __init__(self) -> None:
        self._known: dict[weakref.ref[Any], _DevicePool] = {}
        self.async_in_use = False

    def add(self, pool: Any) -> bool:
        """Remember `pool`. Return whether it is one of CuPy's pools."""
        if pool is memory.malloc_async or issubclass(type(pool), memory.MemoryAsyncPool):
            self.async_in_use = True
        elif issubclass(type(pool), memory.MemoryPool):
            for device, part in enumerate(_device_pools(pool)):
                self.add(_identify(weakref.ref(part), device))
        elif type(pool) is _DevicePool:
            self._known.setdefault(pool.reference, pool)
        else:
            return False
        return True

    def add_current(self) -> bool:
        """Remember the default and the current pool. Return whether the current allocator is a pool."""
        self.add(cupy.get_default_memory_pool())
        allocator = cupy.cuda.get_allocator()
        return self.add(allocator) or self.add(getattr(allocator, "__self__", None))

    def alive(self) -> list[tuple[Any, _DevicePool]]:
        found = []
        for pool in self._known.copy().values():  # a copy, because sampler threads call this too
            if (part := pool.reference()) is None:
                self._known.pop(pool.reference, None)
            elif pool.name:
                found.append((part, pool))
        return found


_pools = _PoolRegistry()


def _async_counters(reset: bool) -> dict[int, Counters]:
    counters = {}
    with suppress(CudaError):  # after a fatal error the driver no longer answers
        for context in primary_contexts() if _pools.async_in_use else ():
            pool = async_pool.read(context.device, reset_peak=reset)
            counters[context.device] = Counters(pool.used, max(pool.peak, pool.used))
    return counters


_async_counter = SharedCounter(_async_counters)


class _Meter(cupy.cuda.MemoryHook, PeakMeter):  # type: ignore[misc]
    """CuPy's pools have no peak counter, so this reads them after each allocation on this thread."""

    def __init__(self, may_reset: bool) -> None:
        self.name = f"gpu_magics meter {id(self)}"
        self._async = CounterMeter(_async_counter, reset=may_reset)
        self._parts: dict[int, list[Any]] = {}
        self._start_interval()
        self.__enter__()

    def alloc_postprocess(self, **allocation: int) -> None:
        self._expected_size += allocation["mem_size"]

    def malloc_postprocess(self, **allocation: int) -> None:
        if cupy.cuda.get_allocator() is not self._allocator:
            self._find_pools()
        device = cupy.cuda.runtime.getDevice()  # the hook's own device_id is wrong with several GPUs
        if device not in self._parts:
            self._find_pools()
        in_use = 0
        for part in self._parts.get(device, ()):
            in_use += part.used_bytes()
        if in_use > self._peaks[device]:
            self._peaks[device] = in_use

    def read(self) -> dict[int, Level]:
        peaks, exact, expected_size = self._peaks, self._exact, self._expected_size
        self._start_interval()
        # If a pool grew and the hook did not see it, another thread allocated, and its peak is unknown.
        exact &= self._expected_size <= expected_size
        levels = {
            device: Level(now, max(now, peaks[device]), exact and self._exact and now <= peaks[device])
            for device, now in self._peaks.items()
        }
        for device, asynchronous in self._async.read().items():
            pooled = levels.get(device, Level(0, 0, True))
            only_one_in_use = pooled.peak == pooled.in_use == 0 or asynchronous.peak == 0
            peak = max(pooled.peak, asynchronous.peak, pooled.in_use + asynchronous.in_use)
            both_exact = pooled.exact and asynchronous.exact and only_one_in_use
            levels[device] = Level(pooled.in_use + asynchronous.in_use, peak, both_exact)
        return levels

    def close(self) -> None:
        self._async.close()
        self._parts = {}
        with suppress(KeyError):
            self.__exit__(None, None, None)

    def _start_interval(self) -> None:
        self._exact = True
        self._find_pools()
        self._peaks = Counter(
            {d: sum(part.used_bytes() for part in parts) for d, parts in self._parts.items()}
        )
        self._expected_size = sum(part.total_bytes() for parts in self._parts.values() for part in parts)

    def _find_pools(self) -> None:
        self._allocator = cupy.cuda.get_allocator()
        self._exact &= _pools.add_current()
        self._parts = {}
        for part, pool in _pools.alive():
            self._parts.setdefault(pool.device, []).append(part)


def _plan_cache(context: Context) -> Any:
    """Return this thread's FFT plan cache, or None if cuFFT is not loaded: asking would load it."""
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


class CuPy(Borrower):
    name = "CuPy"
    limit_pattern = "limit set to: {size}"

    def array_types(self) -> tuple[type, ...]:
        sparse = getattr(sys.modules.get("cupyx.scipy.sparse"), "spmatrix", None)
        return (cupy.ndarray, sparse) if sparse else (cupy.ndarray,)

    def facts(self, array: Any) -> ArrayFacts:
        parts = _parts(array)
        allocations = sum(map(self._allocations, parts), ())
        if parts and parts[0] is array:
            return ArrayFacts(_shape(array), dtype_name(_dtype(array)), allocations)
        stored = object.__getattribute__(array, "__dict__")
        dtype = dtype_name(stored["data"].dtype) if "data" in stored else ""
        return ArrayFacts(tuple(stored.get("_shape", ())), dtype, allocations)

    def _allocations(self, array: Any) -> tuple[Allocation, ...]:
        block = _data(array).mem
        if type(block) is memory.UnownedMemory and (borrowed := self.borrowed_from(block._owner)) is not None:
            return borrowed
        device, address, size = block.device_id, block.ptr, block.size
        if not (address and size):
            return ()
        if type(block) is memory.MemoryAsync:
            return (Allocation(device, address, size, _ASYNC, memory.malloc_async),)
        if type(block) is memory.PooledMemory and (part := block.pool()) is not None:
            pool = _identify(weakref.ref(part), device)
            return (Allocation(device, address, size, pool.name, pool),)
        return (Allocation(device, address, size),)

    def pool_types(self) -> tuple[type, ...]:
        return (memory.MemoryPool,)

    def register_pool(self, pool: object) -> None:
        _pools.add(pool)

    def pools(self, contexts: Sequence[Context]) -> list[Pool]:
        _pools.add_current()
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
        _pools.add_current()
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
        _pools.add_current()
        return _Meter(may_reset)

    def is_out_of_memory(self, error: BaseException) -> bool:
        from_cuda = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
        if isinstance(error, from_cuda):
            return bool(error.status == _ALLOCATION_FAILED)
        in_a_library = type(error).__module__.startswith("cupy") and "_ALLOC_FAILED" in str(error)
        return in_a_library or isinstance(error, memory.OutOfMemoryError)

    def streams(self, context: Context, find: Callable[[type], list[Any]]) -> Iterable[int]:
        # Unlike PyTorch's, a CuPy stream can capture without being the current one.
        return [each.ptr for each in (cupy.cuda.get_current_stream(context.device), *find(cupy.cuda.Stream))]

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

    def host_copy(self, array: Any) -> np.ndarray:
        return widened(array.get(), copy=False)

    def from_cupy(self, array: Any, dtype: Any) -> Any:
        return array.view(dtype)

    def is_table(self, array: Any) -> bool:
        return not isinstance(array, cupy.ndarray)

    def table(self, array: Any) -> Mapping[str, np.ndarray]:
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

    def pickle_recipe(self, value: Any) -> PickleRecipe:
        if issubclass(kind := type(value), cupy.cuda.Stream):
            return kind, (not value.ptr, value.is_non_blocking)
        if issubclass(kind, cupy.cuda.Event):
            return kind, ()
        if not issubclass(kind, cupy.ndarray):
            return None
        address, layout = value.data.ptr, (value.shape, value.strides, value.dtype)
        if isinstance(value.base, cupy.ndarray):
            return _view, (value.base, address - value.base.data.ptr, *layout)
        start, size = byte_range(DeviceBuffer(address, *layout, 0, value)) if value.size else (address, 0)
        with value.device as device:
            content = cupy.ndarray(size, "u1", value.data + (start - address)).get()
        return _upload, (content, device.id, address - start, *layout)

    def prepare_sanitizer(
        self, save_source: Callable[[str], str], device: int | None, *, keep_pool: bool
    ) -> None:
        compile_module = cupy.cuda.compiler._compile_module_with_cache

        # CuPy's own setting also turns on -G, which changes the code. This can go when it no longer does.
        def with_line_info(source: str, options: tuple[str, ...] = (), *rest: Any, **named: Any) -> Any:
            source = f'#line 1 "{save_source(source)}"\n{source}'
            return compile_module(source, (*options, "-lineinfo"), *rest, **named)

        cupy.cuda.compiler._compile_module_with_cache = with_line_info
        if not keep_pool:
            cupy.cuda.set_allocator(None)
        if device:
            cupy.cuda.runtime.setDevice(device)


def _upload(content: np.ndarray, device: int, *view: Any) -> Any:
    with cupy.cuda.Device(device):
        return _view(cupy.asarray(content, blocking=True), *view)


def _view(base: Any, offset: int, shape: Any, strides: Any, dtype: Any) -> Any:
    with base.device:
        return cupy.ndarray(shape, dtype, base.data + offset, strides if base.size else None)
