"""Switching guard bytes on and off, and checking them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from gpu_magics.checks.status.failures import Locate, why_nothing_to_check
from gpu_magics.cuda.error import CudaError
from gpu_magics.display.units import counted
from gpu_magics.errors import require_bool
from gpu_magics.host import notebook
from gpu_magics.variables.search import Found

if TYPE_CHECKING:
    from gpu_magics.libraries.cupy_guard import GuardAllocator, GuardedBlock

WIDTH = 512  # bytes on each side, which keeps the pool's alignment
LIMITS = (
    f"Guards see writes within {WIDTH} bytes of a CuPy allocation. They do not see reads, longer jumps, "
    "writes past a view that stay inside its array, or other libraries' arrays: `--sanitize` sees more."
)
is_on = False
_while_on = ExitStack()
_allocator: GuardAllocator | None = None


def set_guard(on: bool) -> None:
    """Put guard bytes around every CuPy array that is allocated from now on, or stop doing so.

    `check_device()` and `checked()` then report writes into them. Without a GPU it does nothing.
    """
    global is_on
    wanted = require_bool(on) and not why_nothing_to_check()
    _while_on.close()
    if wanted:
        _while_on.enter_context(allocator())
        _while_on.callback(notebook.current().closing.subscribe(lambda _: set_guard(False)))
    is_on = wanted


def allocator() -> GuardAllocator:
    global _allocator
    from gpu_magics.libraries.cupy_guard import GuardAllocator  # imports CuPy

    _allocator = _allocator or GuardAllocator(WIDTH)
    return _allocator


class GuardWatch:
    """Notes what the guards could not see during a checked block."""

    def __init__(self) -> None:
        self.allocator = allocator()
        self._freed_before = self.allocator.freed_unchecked
        self._had_guards, self._guarded_before = bool(self.allocator.live), self.allocator.guarded
        self._latest: list[str] = []  # the arrays that had no guard after the last line
        self._used: dict[str, None] = {}  # those that a line used while they had none

    @property
    def saw_any(self) -> bool:
        return self._had_guards or self.allocator.guarded > self._guarded_before

    def note_unguarded(
        self, arrays: Sequence[Found], holders: Mapping[str, set[str]], used: Collection[str]
    ) -> None:
        # An array that is replaced before any line uses it was never at risk.
        self._used |= {name: None for name in self._latest if holders[name].intersection(used)}
        live = self.allocator.live
        self._latest = [each.name for each in arrays if each.facts.allocations[0].address not in live]

    def unguarded(self) -> list[str]:
        return list(self._used | dict.fromkeys(self._latest))

    def notes(self) -> Iterator[str]:
        if freed := self.allocator.freed_unchecked - self._freed_before:
            yield f"{counted(freed, 'temporary', 'temporaries')} went unchecked, to save memory."
        yield LIMITS


def find_overrun(
    find_arrays: Callable[[], Sequence[Found]], locate: Locate, *origin: str
) -> CudaError | None:
    """Check every guard. The devices must be idle."""
    if not (overruns := _allocator and _allocator.overruns()):
        return None
    arrays = find_arrays()
    first, *others = (_describe(*overrun, arrays) for overrun in overruns[:4])
    advice = "Next: check the kernel's `if (i < n)` and its dtype; `--sanitize` names the source line."
    details = [*origin, *(f"Also, {other}." for other in others), advice]
    return CudaError("Overrun", first, place=locate(), details=details)


def _describe(block: GuardedBlock, low: int, high: int, arrays: Sequence[Found]) -> str:
    inside = [found for found in arrays if found.facts.allocations[0].address == block.address]
    whole = max(inside, key=lambda found: getattr(found.array, "size", 0), default=None)
    step = getattr(whole and whole.array, "itemsize", 1)
    unit, first, last = "element" if step > 1 else "byte", low // step, high // step
    span = f"{unit} {first:,}" if first == last else f"{unit}s {first:,} to {last:,}"
    if high >= block.size + WIDTH - step or low < step - WIDTH:
        span += " or beyond"
    side = "before the start" if high < 0 else "past the end" if low >= 0 else "on both sides"
    if whole is None:
        return f"a write {side} of a temporary array of {block.size:,} bytes reached {span}"
    size = f"{block.size // step:,} {whole.facts.dtype}"
    return f"a write {side} of `{whole.name}` ({size}) reached {span}, from byte offset {low:,}"
