"""Checking the guards after each line, and noting which arrays have none."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from gpu_magics.checks.guard import guard
from gpu_magics.display.units import counted
from gpu_magics.variables.search import Found


class GuardWatch:
    def __init__(self) -> None:
        self.allocator = guard.allocator()
        self._freed_before = self.allocator.freed_unchecked
        self._latest: list[str] = []  # the arrays that had no guard after the last line
        self._used: dict[str, None] = {}  # those that a line used while they had none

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
        yield guard.LIMITS
