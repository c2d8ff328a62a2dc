"""A CuPy allocator that puts known bytes on either side of each array, and the check of those bytes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpu_magics.checks.guard.guard import WIDTH
from gpu_magics.cuda.driver import waits
from gpu_magics.cuda.driver.contexts import primary_context
from gpu_magics.cuda.error import CudaError
from gpu_magics.variables.search import Found

MOST_HELD_BYTES = 256 * 2**20  # of freed arrays, kept until their guards have been looked at
_MOST_HELD = 4096
_UNTOUCHED = (2**62, -(2**62))


class _Block(NamedTuple):
    pointer: Any  # the pool's MemoryPointer, to the first guard
    size: int  # of the array alone
    fill: int

    @property
    def address(self) -> int:
        return int(self.pointer.ptr) + WIDTH


class _Owner:
    """Lives as long as the array and its views do."""

    def __init__(self, guards: "Guards", address: int) -> None:
        self._guards, self._address = guards, address

    def __del__(self) -> None:
        self._guards.release(self._address)


class Guards:
    def __init__(self) -> None:
        self.live: dict[int, _Block] = {}  # by the array's address
        self.missed = 0  # arrays that were freed unchecked
        self._held: list[_Block] = []
        self._held_bytes = 0
        self._users = 0
        self._inner: Any = None
        # Neighbours differ, or copying one array's guard into another's would leave no trace.
        self._fills = cycle((0xA5, 0xA6, 0xA4, 0xA7, 0xA3))

    def install(self) -> None:
        if cupy.cuda.get_allocator() != self.allocate:
            inner = cupy.cuda.get_allocator()
            cupy.cuda.set_allocator(self.allocate)
            self._inner = inner
        self._users += 1

    def remove(self) -> None:
        self._users -= 1
        if not self._users:
            self._held, self._held_bytes = [], 0
            if cupy.cuda.get_allocator() == self.allocate:
                cupy.cuda.set_allocator(self._inner)

    def allocate(self, size: int) -> Any:
        stream = cupy.cuda.get_current_stream()
        if not size or (
            stream.ptr and waits.stream_is_capturing(stream.ptr)
        ):  # a fill would only be recorded
            return self._inner(size)
        block = _Block(self._inner(size + 2 * WIDTH), size, next(self._fills))
        for start in block.address - WIDTH, block.address + size:
            cupy.cuda.runtime.memsetAsync(start, block.fill, WIDTH, stream.ptr)
        self.live[block.address] = block
        owner = _Owner(self, block.address)
        memory = cupy.cuda.UnownedMemory(block.address, size, owner, block.pointer.device_id)
        return cupy.cuda.MemoryPointer(memory, 0)

    def release(self, address: int) -> None:
        block = self.live.pop(address)
        if self._users and self._held_bytes + block.size <= MOST_HELD_BYTES and len(self._held) < _MOST_HELD:
            self._held.append(block)
            self._held_bytes += block.size
        else:
            self.missed += 1

    def overrun(self, find_arrays: Callable[[], Sequence[Found]]) -> CudaError | None:
        """Look at every guard, and mend it, so that damage is reported once. The devices must be idle."""
        held, self._held, self._held_bytes = self._held, [], 0
        by_device = defaultdict(list)
        for block in [*self.live.copy().values(), *held]:
            by_device[block.pointer.device_id].append(block)
        damage = [each for device, blocks in by_device.items() for each in self._damage(device, blocks)]
        if not damage:
            return None
        arrays = find_arrays()
        first, *others = (_described(block, low, high, arrays) for block, low, high in damage[:4])
        advice = "Next: check the kernel's `if (i < n)` and its dtype; `--sanitize` names the source line."
        return CudaError("Overrun", first, details=[*(f"Also, {other}." for other in others), advice])

    def _damage(self, device: int, blocks: list[_Block]) -> list[tuple[_Block, int, int]]:
        if (context := primary_context(device)) is None:
            return []
        with context, cupy.cuda.using_allocator(self._inner):
            rows = cupy.array([(block.address, block.size, block.fill) for block in blocks], np.int64)
            results = cupy.array(np.tile(_UNTOUCHED, (len(blocks), 1)))
            check_kernel()((len(blocks),), (256,), (rows, results, np.int64(WIDTH)))
            offsets = results.get()
        damaged = np.flatnonzero(offsets[:, 0] != _UNTOUCHED[0])
        return [(blocks[row], int(offsets[row, 0]), int(offsets[row, 1])) for row in damaged]


@cache
def check_kernel() -> Any:
    return cupy.RawKernel(Path(__file__).with_suffix(".cu").read_text(), "gpu_magics_check_guards")


def _described(block: _Block, low: int, high: int, arrays: Sequence[Found]) -> str:
    inside = [found for found in arrays if found.facts.allocations[0].address == block.address]
    whole = max(inside, key=lambda found: getattr(found.array, "size", 0), default=None)
    step = getattr(whole and whole.array, "itemsize", 1)
    unit = "element" if step > 1 else "byte"
    span = (
        f"{unit} {low // step:,}"
        if low // step == high // step
        else f"{unit}s {low // step:,} to {high // step:,}"
    )
    side = "before the start" if high < 0 else "past the end" if low >= 0 else "on both sides"
    beyond = " or beyond" if high >= block.size + WIDTH - step or low < step - WIDTH else ""
    if whole is None:
        return f"a write {side} of a temporary array of {block.size:,} bytes reached {span}{beyond}"
    size = f"{block.size // step:,} {whole.facts.dtype}"
    return f"a write {side} of `{whole.name}` ({size}) reached {span}{beyond}, from byte offset {low:,}"


GUARDS = Guards()
