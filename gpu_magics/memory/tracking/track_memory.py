"""The change and the true peak of bytes in use over a block of code."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from gpu_magics.cuda import presence
from gpu_magics.errors import BadValue
from gpu_magics.host import notebook
from gpu_magics.libraries.base import Level
from gpu_magics.memory.ledger.ledger import DeviceLedger
from gpu_magics.memory.tracking.gauge import OUTSIDE, Gauge, Source, library_name
from gpu_magics.memory.tracking.usage import LineUsage, MemoryUsage, SourceUsage, Span
from gpu_magics.scopes.lines import follow_lines


class track_memory:
    """`with track_memory() as usage:` gives the block's `.start`, `.delta`, `.peak` and `.peak_increase`.

    They count the bytes in use in the libraries' pools, on all devices. `.exact` is false where the peak is
    sampled or a bound. `.headroom` is what the device had left at the peak. `lines=True` fills `.lines`.
    The figures are there once the block ends, also if it raises. Blocks nest.

    To see a peak below an earlier one, this resets PyTorch's `max_memory_allocated()`, unless `reset_peak` is
    false. Where there is no GPU the figures are the host's resident memory.
    """

    def __init__(self, lines: bool = False, *, reset_peak: bool = True) -> None:
        self._by_line = lines
        self._reset_peak = reset_peak
        self._cleanup: ExitStack | None = None

    def __enter__(self) -> MemoryUsage:
        if self._cleanup is not None:
            raise BadValue("this track_memory() is already running; make another for an inner block")
        self._usage = MemoryUsage()
        with ExitStack() as cleanup:
            self._gauge = Gauge(may_reset=self._reset_peak)
            cleanup.callback(self._gauge.close)
            self._tally = Tally(self._gauge.read())
            self._line: tuple[str, int] | None = None
            self._following = cleanup.enter_context(ExitStack())
            if self._by_line:
                caller = notebook.current().user_frame(sys._getframe())
                self._opening = caller and (caller.f_code.co_filename, caller.f_lineno)
                self._following.enter_context(follow_lines(self._on_move))
            self._cleanup = cleanup.pop_all()
        return self._usage

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        assert self._cleanup is not None
        cleanup, self._cleanup = self._cleanup, None
        try:
            with cleanup:
                self._following.close()  # or a library in the user's own checkout is followed as we read it
                self._tally.add(self._gauge.read(), self._line)
            self._tally.fill(self._usage, self._gauge.ledgers, by_line=self._by_line)
        except Exception:
            if kind is None:  # otherwise the user's own exception matters more
                raise

    def _on_move(self, file: str, line: int) -> None:
        # The block ends back on the line that opened it, which is no part of it.
        if (file, line) != self._line:
            self._tally.add(self._gauge.read(), self._line)
            self._line = None if self._tally.has_lines and (file, line) == self._opening else (file, line)


class Tally:
    """Adds up a gauge's readings."""

    def __init__(self, first: Mapping[Source, Level]) -> None:
        self._start = {source: level.in_use for source, level in first.items()}
        self._now = dict(self._start)
        self._peaks = dict(self._start)
        self._sampled: dict[str, None] = {}
        total = _in_pools(self._start)
        self._whole = Span(total, total, total)
        self._lines: dict[tuple[str, int], LineUsage] = {}

    @property
    def has_lines(self) -> bool:
        return bool(self._lines)

    def add(self, levels: Mapping[Source, Level], line: tuple[str, int] | None) -> None:
        before = self._now
        self._now = {source: level.in_use for source, level in levels.items()}
        peaks = {
            **before,
            **{source: max(level.peak, before.get(source, 0)) for source, level in levels.items()},
        }
        for source, peak in peaks.items():
            self._peaks[source] = max(self._peaks.get(source, 0), peak)
        sampled = [
            source.name for source, level in levels.items() if not level.exact and source.name != OUTSIDE
        ]
        self._sampled |= dict.fromkeys(sampled)
        start, end, peak = _in_pools(before), _in_pools(self._now), _in_pools(peaks)
        moved = [
            source
            for source, highest in peaks.items()
            if source.name != OUTSIDE and not before.get(source, 0) == highest == self._now.get(source, 0)
        ]
        # The sum of two libraries' peaks is the true peak only if we saw both at once.
        span = Span(start, end, peak, bound=len(moved) > 1 and peak > max(start, end), sampled=bool(sampled))
        self._whole = self._whole.followed_by(span)
        if line is not None:
            if line not in self._lines:
                self._lines[line] = LineUsage(notebook.current().place(*line))
            outside = (_outside(self._now) or 0) - (_outside(before) or 0)
            self._lines[line] = self._lines[line].with_run(span, outside)

    def fill(self, usage: MemoryUsage, ledgers: Sequence[DeviceLedger], *, by_line: bool) -> None:
        usage.span = self._whole
        usage.sampled_sources = tuple(self._sampled)
        usage.sources = [
            SourceUsage(*source, self._start.get(source, 0), self._now.get(source, 0), peak)
            for source, peak in self._peaks.items()
            if source.name != OUTSIDE
        ]
        start, end, peak = (_outside(each) for each in (self._start, self._now, self._peaks))
        if start is not None and end is not None and peak is not None:
            usage.outside, usage.outside_peak = end - start, peak - start
        usage.headroom = self._headroom(ledgers, [each for each in usage.sources if each.moved])
        usage.line_usages = sorted(self._lines.values(), key=_reading_order) if by_line else None
        usage.no_gpu = None if ledgers else presence.why_no_gpu()

    def _headroom(self, ledgers: Sequence[DeviceLedger], moved: Sequence[SourceUsage]) -> int | None:
        """On the tightest device that the block used. A library may fill its own cache, but no other's."""
        used = [each for each in ledgers if any(source.device == each.device for source in moved)]
        rooms = []
        for ledger in used or [each for each in ledgers if each.process != 0] or ledgers:
            if ledger.free is None:
                return None
            here = [source for source in moved if source.device == ledger.device]
            pools = [
                pool for pool in ledger.pools if library_name(pool.name) in (each.library for each in here)
            ]
            outside = Source(OUTSIDE, ledger.device)
            free = ledger.free - (self._peaks.get(outside, 0) - self._now.get(outside, 0))
            fixed = pools and all(pool.preallocation_setting for pool in pools)  # such a pool does not grow
            taken = sum(pool.taken for pool in pools)
            rooms.append(max((0 if fixed else free) + taken - sum(each.peak for each in here), 0))
        return min(rooms, default=None)


def _in_pools(counts: Mapping[Source, int]) -> int:
    return sum(count for source, count in counts.items() if source.name != OUTSIDE)


def _outside(counts: Mapping[Source, int]) -> int | None:
    known = [count for source, count in counts.items() if source.name == OUTSIDE]
    return sum(known) if known else None


def _reading_order(usage: LineUsage) -> tuple[int, str, int]:
    return -(usage.place.cell or 0), usage.place.file, usage.place.line
