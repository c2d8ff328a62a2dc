"""Finding the line after which an array newly holds NaN or infinity."""

import re
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu_magics.arrays.reading.dense import Dense, as_dense
from gpu_magics.arrays.statistics import reductions
from gpu_magics.checks.lines.bytecode import Outline
from gpu_magics.checks.status.failures import Locate
from gpu_magics.checks.values.host_values import HostValues
from gpu_magics.cuda.error import CudaError
from gpu_magics.display.units import counted, listing
from gpu_magics.errors import Refusal
from gpu_magics.libraries.conventions import ALLOCATES_UNINITIALISED
from gpu_magics.variables.search import Found

_CAUSES = {
    "NaN": "Usual causes: 0/0, inf - inf, 0 * inf, the log or root of a negative value, or NaN in an input.",
    "Infinity": "Usual causes: division by zero, log(0), or overflow, which float16 reaches at 65,504.",
}


class _Seen(NamedTuple):
    array: "weakref.ref[Any]"
    counts: dict[str, int]


class NonFiniteWatch:
    def __init__(self, *, nan: bool, inf: bool) -> None:
        self._kinds = [kind for kind, wanted in (("NaN", nan), ("Infinity", inf)) if wanted]
        self.sought = " or ".join(self._kinds).replace("Inf", "inf")
        self.scanned: set[str] = set()
        self._numbers: set[str] = set()  # those of `scanned` that are no arrays
        self._skipped: set[str] = set()
        self._held_before: set[str] = set()
        self._seen: dict[int, _Seen] = {}
        self._allocating = False
        self._host = HostValues()

    def baseline(self, arrays: Sequence[Found], on_host: Mapping[str, object]) -> None:
        """Record what new arrays and numbers hold now, which is not the fault of the checked code."""
        self._host.remember(on_host)
        for found in arrays:
            if self._earlier(found) is None and any(self._count(found).values()):
                self._held_before.add(found.name)

    def after_line(
        self, arrays: Sequence[Found], on_host: Mapping[str, object], code: Outline, line: int, locate: Locate
    ) -> CudaError | None:
        # Uninitialised memory may hold NaN. A statement can span lines, so the flag lasts until one ends.
        self._allocating |= any(map(ALLOCATES_UNINITIALISED.fullmatch, code.names.get(line, ())))
        before = [self._earlier(found) for found in arrays]
        known_blocks = {
            found.facts.allocations[0] for found, seen in zip(arrays, before, strict=True) if seen
        }
        faults = []
        for found, earlier in zip(arrays, before, strict=True):
            counts = self._count(found)
            if earlier or not (self._allocating or self._is_view_of_bad_array(found, arrays, known_blocks)):
                faults += [
                    (found.name, found.array, kind, n)
                    for kind, n in counts.items()
                    if n > (earlier or {}).get(kind, 0)
                ]
        for name, value in self._host.copied_by(code, line, on_host).items():
            faults += [(name, value, kind, n) for kind, n in self._nonfinite_counts(name, value).items() if n]
        self._allocating &= line not in code.statement_ends
        self._seen = {key: seen for key, seen in self._seen.items() if seen.array() is not None}
        return _error(faults, locate) if faults else None

    def notes(self) -> Iterator[str]:
        if self._held_before:
            yield f"Already held {self.sought} beforehand: {listing(sorted(self._held_before), 4)}."

    def unseen(self) -> Iterator[str]:
        if not self.scanned:
            yield f"Nothing was checked for {self.sought}, because no variable held a floating-point array."
        if self._skipped:
            yield f"Not dense, so not checked: {listing(sorted(self._skipped), 4)}."

    @property
    def finding(self) -> str:
        """Words such as "no new NaN in 3 arrays", or none if nothing was checked."""
        numbers = f" and {counted(len(self._numbers), 'number')}" if self._numbers else ""
        arrays = counted(len(self.scanned - self._numbers), "array")
        return f"no new {self.sought} in {arrays}{numbers}" if self.scanned else ""

    def _is_view_of_bad_array(self, view: Found, arrays: Sequence[Found], known_blocks: set[Any]) -> bool:
        block = view.facts.allocations[0]
        siblings = (found for found in arrays if found is not view and found.facts.allocations[0] == block)
        return block in known_blocks and any(any((self._earlier(each) or {}).values()) for each in siblings)

    def _earlier(self, found: Found) -> dict[str, int] | None:
        seen = self._seen.get(id(found.array))
        return seen.counts if seen and seen.array() is found.array else None

    def _count(self, found: Found) -> dict[str, int]:
        if re.search("float|complex", found.facts.dtype) and (
            counts := self._nonfinite_counts(found.name, found.array)
        ):
            self._seen[id(found.array)] = _Seen(weakref.ref(found.array), counts)
            return counts
        return {}

    def _nonfinite_counts(self, name: str, value: object) -> dict[str, int]:
        try:
            dense = _as_dense(value)
        except Refusal:  # sparse, or a table
            self._skipped.add(name)
            return {}
        if dense.dtype.kind not in "fc":
            return {}
        summary = reductions.summarise(dense)
        self.scanned.add(name)
        self._numbers.update([name] if isinstance(value, float | complex) else [])
        return {kind: int(summary.nan if kind == "NaN" else summary.inf) for kind in self._kinds}


def _as_dense(value: object) -> Dense:
    return as_dense(np.array(value) if isinstance(value, float | complex) else value)


def _error(faults: list[tuple[str, object, str, int]], locate: Locate) -> CudaError:
    name, value, kind, count = faults[0]
    dense, noun = _as_dense(value), "NaN" if kind == "NaN" else "infinite"
    first = reductions.first_bad(dense, nan=kind == "NaN", inf=kind != "NaN")
    where = f", the first at [{', '.join(map(str, first))}]" if first else ""
    others = list(dict.fromkeys(other for other, *_ in faults if other != name))
    also = [f"The line also put such values into {listing(others, 4)}."] if others else []
    holds = f"now has {count:,} {noun} of {dense.size:,} values{where}"
    description = f"`{name}` {f'is now {noun}' if isinstance(value, float | complex) else holds}"
    return CudaError(kind, description, place=locate(), details=[*also, _CAUSES[kind]])
