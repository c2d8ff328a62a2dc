"""CuPy's default, custom and async pools, and the meter of their peak."""

import gc
import threading
import weakref
from collections import Counter
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import Any, NamedTuple

import cupy
from cupy.cuda import memory

from gpu_magics.cuda.driver import async_pool
from gpu_magics.cuda.driver.contexts import primary_contexts
from gpu_magics.cuda.error import CudaError
from gpu_magics.host.callbacks import hook
from gpu_magics.host.intercept import intercepted
from gpu_magics.host.threads import user_has_other_threads
from gpu_magics.libraries.peaks import CounterMeter, Counters, Level, PeakMeter, SharedCounter

_DEFAULT, _CUSTOM, ASYNC = "CuPy", "CuPy custom", "CuPy async"


class _DevicePool(NamedTuple):
    """The part of a MemoryPool that serves one device."""

    reference: "weakref.ref[Any]"
    device: int
    name: str  # empty if another allocator counts its memory, or that may not be on the device


def _device_pools(pool: Any) -> list[Any]:
    """Return a MemoryPool's part for each device. Its methods would start CUDA, and see only one device."""
    return [part for parts in gc.get_referents(pool) if type(parts) in (tuple, list) for part in parts]


@lru_cache(64)
def identify(reference: "weakref.ref[Any]", device: int) -> _DevicePool:
    part = reference()
    defaults = _device_pools(cupy.get_default_memory_pool())
    # A pool does not tell its allocator. Only the default one calls cudaMalloc, and takes memory of its own.
    calls_cudamalloc = any(held is memory._malloc for held in gc.get_referents(part))
    return _DevicePool(
        reference, device, _DEFAULT if part in defaults else _CUSTOM if calls_cudamalloc else ""
    )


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
                self.add(identify(weakref.ref(part), device))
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


registry = _PoolRegistry()


def _async_counters(reset: bool) -> dict[int, Counters]:
    counters = {}
    with suppress(CudaError):  # after a fatal error the driver no longer answers
        for context in primary_contexts() if registry.async_in_use else ():
            pool = async_pool.read(context.device, reset_peak=reset)
            counters[context.device] = Counters(pool.used, max(pool.peak, pool.used))
    return counters


_async_counter = SharedCounter(_async_counters)


class Meter(cupy.cuda.MemoryHook, PeakMeter):  # type: ignore[misc]
    """CuPy's pools have no peak counter, so this reads them after each allocation on this thread."""

    def __init__(self, *, may_reset: bool, with_async: bool) -> None:
        self.name = f"gpu_magics meter {id(self)}"
        self._async = CounterMeter(_async_counter, reset=may_reset) if with_async else None
        self._parts: dict[int, list[Any]] = {}
        self._start_interval()
        self._cleanup = ExitStack()
        self._cleanup.enter_context(intercepted(threading.Thread, "start", self._on_thread_start))
        self.__enter__()

    def _on_thread_start(self, thread: threading.Thread) -> None:
        self._alone &= thread.name.startswith("gpu_magics")

    @hook
    def alloc_postprocess(self, **allocation: int) -> None:
        self._sizes[cupy.cuda.runtime.getDevice()] += allocation["mem_size"] if allocation["mem_ptr"] else 0

    @hook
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
        peaks, exact, expected_sizes, alone = self._peaks, self._exact, self._sizes, self._alone
        self._start_interval()
        levels = {}
        for device, now in self._peaks.items():
            returned = expected_sizes[device] - self._sizes[device]
            # The hook does not see another thread. That may have grown the pool, or used its cached blocks.
            unseen = (
                returned < 0
                or now > peaks[device]
                or (expected_sizes[device] and not (alone and self._alone))
            )
            levels[device] = Level(
                now, max(now, peaks[device]), exact and self._exact and not unseen, max(returned, 0)
            )
        for device, asynchronous in self._async.read().items() if self._async else ():
            pooled = levels.get(device, Level(0, 0, True))
            only_one_in_use = pooled.peak == pooled.in_use == 0 or asynchronous.peak == 0
            peak = max(pooled.peak, asynchronous.peak, pooled.in_use + asynchronous.in_use)
            both_exact = pooled.exact and asynchronous.exact and only_one_in_use
            levels[device] = Level(pooled.in_use + asynchronous.in_use, peak, both_exact, pooled.returned)
        return levels

    def close(self) -> None:
        self._cleanup.close()
        if self._async:
            self._async.close()
        self._parts = {}
        with suppress(KeyError):
            self.__exit__(None, None, None)

    def _start_interval(self) -> None:
        self._exact, self._alone = True, not user_has_other_threads()
        self._find_pools()
        self._peaks = Counter(
            {d: sum(part.used_bytes() for part in parts) for d, parts in self._parts.items()}
        )
        self._sizes = Counter(
            {d: sum(part.total_bytes() for part in parts) for d, parts in self._parts.items()}
        )

    def _find_pools(self) -> None:
        self._allocator = cupy.cuda.get_allocator()
        self._exact &= registry.add_current()
        self._parts = {}
        for part, pool in registry.alive():
            self._parts.setdefault(pool.device, []).append(part)
