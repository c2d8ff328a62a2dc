"""Adds up a gauge's readings, and builds the result from them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from gpu_magics.cuda import presence
from gpu_magics.host import notebook
from gpu_magics.libraries.peaks import Level
from gpu_magics.memory.ledger.ledger import DeviceLedger
from gpu_magics.memory.tracking.gauge import OUTSIDE, Source, library_name
from gpu_magics.memory.tracking.usage import (
    LEAST_OUTSIDE,
    UNPOOLED,
    LineUsage,
    MemoryUsage,
    SourceUsage,
    Span,
)
from gpu_magics.scopes.scope import Line


class Totals:
    def __init__(self, first: Mapping[Source, Level]) -> None:
        self._start = self._now = self._peaks = _in_use(first)
        self._sampled: dict[str, None] = {}
        total = _counted(self._start)
        self._whole = Span(total, total, total)
        self.lines: dict[Line, LineUsage] = {}

    def add(self, levels: Mapping[Source, Level], line: Line | None = None, runs: int = 0) -> None:
        """Add the interval since the previous reading, in which `line` ran. That makes `runs` runs."""
        before, now = self._now, _in_use(levels)
        peaks = {**before, **{source: max(level.peak, before[source]) for source, level in levels.items()}}
        highest = {source: max(peak, self._peaks[source]) for source, peak in peaks.items()}
        self._now, self._peaks = now, Counter({**self._peaks, **highest})
        sampled = [each.name for each, level in levels.items() if not level.exact and each.name != OUTSIDE]
        self._sampled |= dict.fromkeys(sampled)
        start, end, peak = _counted(before), _counted(now), _counted(peaks)
        changed = sum(each.name != OUTSIDE and not before[each] == peaks[each] == now[each] for each in peaks)
        # The sum of two libraries' peaks is the true peak only if we saw both at once.
        bound = (changed > 1 and peak > max(start, end)) or any(level.bound for level in levels.values())
        bound |= _unpooled(peaks) > 0 and self._freed_old_blocks()
        span = Span(start, end, peak, bound, sampled=bool(sampled))
        self._whole = self._whole.followed_by(span)
        if line is not None:
            earlier = self.lines.get(line) or LineUsage(notebook.current().place(*line))
            self.lines[line] = earlier.with_run(
                span, _unpooled(now) - _unpooled(before), (_outside(now) or 0) - (_outside(before) or 0), runs
            )

    def _freed_old_blocks(self) -> bool:
        """The trace cannot see such a free, but the driver's figure for this process shows it."""
        start, now = _outside(self._start), _outside(self._now)
        return start is not None and now is not None and now - start <= _unpooled(self._now) - LEAST_OUTSIDE

    def usage(
        self, ledgers: Sequence[DeviceLedger], pools_only: str, *, by_line: bool = False, note: str = ""
    ) -> MemoryUsage:
        sources = [
            SourceUsage(*source, self._start[source], self._now[source], peak)
            for source, peak in self._peaks.items()
            if source.name != OUTSIDE
        ]
        start, end, peak = map(_outside, (self._start, self._now, self._peaks))
        outside = outside_peak = None
        if start is not None and end is not None and peak is not None:
            outside, outside_peak = end - start, peak - start
        return MemoryUsage(
            self._whole,
            self._headroom(ledgers, [each for each in sources if each.moved]),
            outside,
            outside_peak,
            sources,
            tuple(self._sampled),
            sorted(self.lines.values(), key=_newest_cell_first) if by_line else None,
            None if ledgers else presence.why_no_gpu(),
            _unpooled(self._now),
            pools_only,
            note,
        )

    def _headroom(self, ledgers: Sequence[DeviceLedger], changed: Sequence[SourceUsage]) -> int | None:
        """Return what was left on the fullest device that was used. A library can use only its own cache."""
        if self._whole.sampled:
            return None
        used = [each for each in ledgers if any(source.device == each.device for source in changed)]
        headrooms = []
        for ledger in used or [each for each in ledgers if each.process != 0] or ledgers:
            if ledger.free is None:
                return None
            peaks = {each.library: each.peak for each in changed if each.device == ledger.device}
            outside, unpooled = (
                self._peaks[each] - self._now[each]
                for each in (Source(OUTSIDE, ledger.device), Source(UNPOOLED, ledger.device))
            )
            peaks.pop(UNPOOLED, None)
            pools = [pool for pool in ledger.pools if library_name(pool.name) in peaks]
            room = ledger.free - max(outside, unpooled) + sum(pool.taken - pool.graphs for pool in pools)
            rooms = [room - sum(peaks.values())]
            # A library with a limit can get less. If none did anything, any of them may be next.
            for pool in pools if changed else ledger.pools:
                if (
                    limit := pool.taken if pool.preallocation_setting and not pool.limit else pool.limit
                ) is not None:
                    rooms.append(limit - pool.graphs - peaks.get(library_name(pool.name), pool.in_use))
            headrooms.append(max(min(rooms), 0))
        return min(headrooms, default=None)


def _in_use(levels: Mapping[Source, Level]) -> Counter[Source]:
    return Counter({source: level.in_use for source, level in levels.items()})


def _counted(counts: Mapping[Source, int]) -> int:
    return sum(count for source, count in counts.items() if source.name != OUTSIDE)


def _unpooled(counts: Mapping[Source, int]) -> int:
    return sum(count for source, count in counts.items() if source.name == UNPOOLED)


def _outside(counts: Mapping[Source, int]) -> int | None:
    known = [count for source, count in counts.items() if source.name == OUTSIDE]
    return sum(known) if known else None


def _newest_cell_first(usage: LineUsage) -> tuple[int, str, int]:
    return -(usage.place.cell or 0), usage.place.file, usage.place.line
