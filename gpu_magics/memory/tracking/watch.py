"""One line of change and peak after each cell, or after each step of a script."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gpu_magics import libraries
from gpu_magics.cuda import devices
from gpu_magics.display.blocks import Block, Displayable, Note
from gpu_magics.display.units import size
from gpu_magics.errors import BadValue
from gpu_magics.host import notebook
from gpu_magics.memory.tracking.gauge import Gauge
from gpu_magics.memory.tracking.totals import Totals
from gpu_magics.memory.tracking.usage import MemoryUsage


@dataclass(frozen=True, repr=False)
class WatchLine(Displayable):
    """A cell's usage in one line. `since` is the bytes in use when watching began."""

    usage: MemoryUsage
    since: int

    def _blocks(self) -> Iterator[Block]:
        usage = self.usage
        now = usage.start + usage.delta
        growth = f" ({size(now - self.since, signed=True)} since watching began)"
        growth = "" if self.since == usage.start else growth
        place = "Host memory (no GPU)" if usage.no_gpu else "GPU memory"
        text = f"{place}: {usage.figures()}; {size(now)} in use{growth}. {usage.outside_figures()}"
        yield Note(text.rstrip())


@dataclass(frozen=True, repr=False)
class WatchSwitch(Displayable):
    on: bool

    def _blocks(self) -> Iterator[Block]:
        yield Note(
            "Each cell now ends with its change and peak of memory." if self.on else "Watching is off."
        )


class Watch:
    """A running `watch_memory()`. It reuses one gauge, because a new one costs more than a reading."""

    def __init__(self) -> None:
        self._gauge: Gauge | None = None
        self._gauge_setup: object = None  # the libraries and devices that the gauge was made for
        self._totals: Totals | None = None
        self._since: int | None = None
        self._notebook = notebook.current()
        self._unsubscribes = [
            self._notebook.cell_started.subscribe(lambda _: self.begin()),
            self._notebook.cell_ended.subscribe(lambda _: self._end_and_show()),
            self._notebook.closing.subscribe(lambda _: self.close()),
        ]

    @contextmanager
    def step(self) -> Iterator[None]:
        self.begin()
        try:
            yield
        finally:
            self._end_and_show()

    def begin(self) -> None:
        if not self._unsubscribes:
            raise BadValue("this watch is closed; call watch_memory() for a new one")
        setup = tuple(libraries.imported()), bool(devices.visible())
        if self._gauge is None or setup != self._gauge_setup:
            self._close_gauge()
            self._gauge, self._gauge_setup = Gauge(may_reset=False, may_trace=False), setup
        self._totals = Totals(self._gauge.read())

    def end(self) -> WatchLine | None:
        """Return the line for the time since `begin`, or None if it was not called."""
        totals, self._totals = self._totals, None
        if totals is None or self._gauge is None:
            return None
        try:
            totals.add(self._gauge.read())
        finally:
            self._gauge.pause()
        usage = totals.usage(self._gauge.ledgers, self._gauge.why_pools_only)
        self._since = usage.start if self._since is None else self._since
        return WatchLine(usage, self._since)

    def close(self) -> None:
        while self._unsubscribes:
            self._unsubscribes.pop()()
        self._close_gauge()

    def _end_and_show(self) -> None:
        if line := self.end():
            self._notebook.show({"text/plain": repr(line), "text/html": line._repr_html_()})

    def _close_gauge(self) -> None:
        gauge, self._gauge = self._gauge, None
        if gauge:
            gauge.close()


def watch_memory() -> Watch:
    """End every later cell with one line of change and peak, until you call `.close()` on the result.

    A script has no cells. There, each `with watch.step():` block prints a line. Steps do not nest, and in a
    notebook they replace their cell's line. PyTorch's peak counters are never reset.
    """
    return Watch()
