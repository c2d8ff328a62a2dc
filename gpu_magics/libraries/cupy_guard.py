"""A CuPy allocator that puts known bytes on both sides of each array, and checks them."""

from collections import defaultdict
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpu_magics.cuda.driver import waits
from gpu_magics.cuda.driver.contexts import primary_context
from gpu_magics.host.callbacks import cannot_raise, hook

# Freed arrays are held until their guards have been checked, within these limits.
_MAX_HELD_BYTES, _MAX_HELD = 256 * 2**20, 4096
_UNCHANGED = (2**62, -(2**62))


class GuardedBlock(NamedTuple):
    address: int  # of the array itself, as is the size
    size: int
    fill: int
    pointer: Any  # keeps the pool's memory alive


Overrun = tuple[GuardedBlock, int, int]  # with the lowest and highest offset that changed


class _Owner:
    """Lives as long as the array and its views do."""

    def __init__(self, allocator: "GuardAllocator", address: int) -> None:
        self._allocator, self._address = allocator, address

    @cannot_raise
    def __del__(self) -> None:
        self._allocator.release(self._address)


class GuardAllocator:
    """Inside `with`, new arrays get `width` guard bytes on each side. Such blocks may nest."""

    def __init__(self, width: int) -> None:
        self.live: dict[int, GuardedBlock] = {}  # by address
        self.guarded = self.freed_unchecked = 0  # counts of arrays
        self._width = width
        self._held: list[GuardedBlock] = []
        self._held_bytes = self._depth = 0
        self._inner: Any = None
        # Neighbours get different fills, so that copying one guard over another is noticed.
        self._fills = cycle((0xA5, 0xA6, 0xA4, 0xA7, 0xA3))

    def __enter__(self) -> None:
        if (current := cupy.cuda.get_allocator()) != self.allocate:
            cupy.cuda.set_allocator(self.allocate)
            self._inner = current
        self._depth += 1

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._held, self._held_bytes = [], 0
            if cupy.cuda.get_allocator() == self.allocate:
                cupy.cuda.set_allocator(self._inner)

    @hook
    def allocate(self, size: int) -> Any:
        stream = cupy.cuda.get_current_stream().ptr
        # During a graph capture, the fill would be recorded and not run.
        if not size or (stream and waits.stream_is_capturing(stream)):
            return self._inner(size)
        pointer = self._inner(size + 2 * self._width)
        address, fill = pointer.ptr + self._width, next(self._fills)
        for start in pointer.ptr, address + size:
            cupy.cuda.runtime.memsetAsync(start, fill, self._width, stream)
        self.guarded += 1
        self.live[address] = GuardedBlock(address, size, fill, pointer)
        memory = cupy.cuda.UnownedMemory(address, size, _Owner(self, address), pointer.device_id)
        return cupy.cuda.MemoryPointer(memory, 0)

    def release(self, address: int) -> None:
        block = self.live.pop(address)
        if self._depth and self._held_bytes + block.size <= _MAX_HELD_BYTES and len(self._held) < _MAX_HELD:
            self._held.append(block)
            self._held_bytes += block.size
        else:
            self.freed_unchecked += 1

    def overruns(self) -> list[Overrun]:
        """Check and restore every guard, so that each overrun is found once. The devices must be idle."""
        held, self._held, self._held_bytes = self._held, [], 0
        by_device = defaultdict(list)
        for block in [*self.live.copy().values(), *held]:
            by_device[block.pointer.device_id].append(block)
        return [each for device, blocks in by_device.items() for each in self._check(device, blocks)]

    def _check(self, device: int, blocks: list[GuardedBlock]) -> list[Overrun]:
        if (context := primary_context(device)) is None:
            return []
        with context, cupy.cuda.using_allocator(self._inner):
            rows = cupy.array([block[:3] for block in blocks], np.int64)
            results = cupy.array(np.tile(_UNCHANGED, (len(blocks), 1)))
            check_kernel()((len(blocks),), (256,), (rows, results, np.int64(self._width)))
            offsets = results.get()
        changed = np.flatnonzero(offsets[:, 0] != _UNCHANGED[0])
        return [(blocks[row], int(offsets[row, 0]), int(offsets[row, 1])) for row in changed]


@cache
def check_kernel() -> Any:
    return cupy.RawKernel(Path(__file__).with_suffix(".cu").read_text(), "gpu_magics_check_guards")
