"""A line of change and peak for one cell after another."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpu_magics import libraries
from gpu_magics.cuda import devices
from gpu_magics.display.blocks import Block, Displayable, Note
from gpu_magics.display.units import size
from gpu_magics.memory.tracking.gauge import Gauge
from gpu_magics.memory.tracking.track_memory import Tally
from gpu_magics.memory.tracking.usage import MemoryUsage


@dataclass(frozen=True, repr=False)
class WatchLine(Displayable):
    """A cell's usage in one line. `since` is the bytes in use when watching began."""

    usage: MemoryUsage
    since: int

    def _blocks(self) -> Iterator[Block]:
        usage = self.usage
        now = usage.start + usage.delta
        growth = (
            f" ({size(now - self.since, signed=True)} since watching began)"
            if self.since != usage.start
            else ""
        )
        place = "Host memory (no GPU)" if usage.no_gpu else "GPU memory"
        yield Note(
            f"{place}: {usage.figures()}; {size(now)} in use{growth}. {usage.outside_figures()}".rstrip()
        )


@dataclass(frozen=True, repr=False)
class WatchSwitch(Displayable):
    on: bool

    def _blocks(self) -> Iterator[Block]:
        yield Note(
            "Each cell now ends with its change and peak of memory." if self.on else "Watching is off."
        )


class Watch:
    """One gauge serves every cell: a new one, with its meters and its thread, costs more than a reading."""

    def __init__(self) -> None:
        self._gauge: Gauge | None = None
        self._made_for: object = None
        self._tally: Tally | None = None
        self._since: int | None = None

    def begin(self) -> None:
        setting = tuple(libraries.imported()), bool(devices.visible())
        if self._gauge is None or setting != self._made_for:
            self.close()
            self._gauge, self._made_for = Gauge(may_reset=False), setting
        self._tally = Tally(self._gauge.read())

    def end(self) -> WatchLine | None:
        """None unless it has begun."""
        tally, self._tally = self._tally, None
        if tally is None or self._gauge is None:
            return None
        try:
            tally.add(self._gauge.read(), None)
        finally:
            self._gauge.rest()
        usage = MemoryUsage()
        tally.fill(usage, self._gauge.ledgers, by_line=False)
        self._since = usage.start if self._since is None else self._since
        return WatchLine(usage, self._since)

    def close(self) -> None:
        gauge, self._gauge = self._gauge, None
        if gauge:
            gauge.close()
