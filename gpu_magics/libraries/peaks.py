"""Peak meters, and the one for allocators that keep a single peak counter, which all meters must share."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from gpu_magics.host.forks import fork_safe


class Level(NamedTuple):
    """A library's bytes in use on one device, now and at their highest since the last reading."""

    in_use: int
    peak: int
    exact: bool  # otherwise the true peak may have been higher
    returned: int = 0  # bytes that its pool gave back to the driver
    bound: bool = False  # the true peak may have been lower


class PeakMeter:
    """Follows one library's bytes in use between readings. Meters nest."""

    def read(self) -> dict[int, Level]:
        """Return each device's level, and start the next interval."""
        raise NotImplementedError

    def close(self) -> None:
        """Remove whatever the meter installed."""


class Counters(NamedTuple):
    in_use: int
    peak: int  # since the allocator started, or since the last reset
    allocated: int | None = None  # all bytes ever handed out, where the allocator counts them
    returned: int = 0  # all bytes ever given back to the driver


def level_between(before: Counters, after: Counters) -> Level:
    """Return the highest use between two readings that the counters can prove."""
    seen = max(before.in_use, after.in_use)
    if after.peak > before.peak:
        return Level(after.in_use, max(seen, after.peak), exact=True)
    if after.peak < before.peak:  # someone else reset the counter, so the earlier peak is lost
        return Level(after.in_use, max(seen, after.peak), exact=False)
    ceiling = after.peak
    if before.allocated is not None and after.allocated is not None and after.allocated >= before.allocated:
        ceiling = min(ceiling, before.in_use + after.allocated - before.allocated)
    return Level(after.in_use, seen, exact=ceiling <= seen)


class SharedCounter:
    """`read(reset)` gives each device's counters, and with `reset` lowers each peak to what is in use."""

    def __init__(self, read: Callable[[bool], dict[int, Counters]]) -> None:
        self._read = read
        self._last: dict[int, Counters] = {}
        self._lock = fork_safe(threading.Lock())
        self.meters: list[CounterMeter] = []

    def poll(self, *, reset: bool) -> None:
        """Read the counters and update every open meter, so that a reset loses no meter's peak."""
        with self._lock:
            for device, now in self._read(reset).items():
                last = self._last.get(device, Counters(0, 0, 0))
                level, returned = level_between(last, now), max(now.returned - last.returned, 0)
                self._last[device] = now._replace(peak=now.in_use) if reset else now
                for meter in self.meters:
                    earlier = meter.levels.get(device, level)
                    peak, exact = max(level.peak, earlier.peak), level.exact and earlier.exact
                    meter.levels[device] = Level(level.in_use, peak, exact, earlier.returned + returned)

    def before_reset(self, device: int) -> None:
        """Call this just before the user's code resets the device's peak, which would otherwise be lost."""
        self.poll(reset=False)
        with self._lock:
            if last := self._last.get(device):
                self._last[device] = last._replace(peak=last.in_use)


class CounterMeter(PeakMeter):
    def __init__(self, counter: SharedCounter, *, reset: bool) -> None:
        self._counter = counter
        self._reset = reset
        self.levels: dict[int, Level] = {}
        counter.poll(reset=reset)
        counter.meters.append(self)

    def read(self) -> dict[int, Level]:
        self._counter.poll(reset=self._reset)
        levels, self.levels = self.levels, {}
        return levels

    def close(self) -> None:
        if self in self._counter.meters:
            self._counter.meters.remove(self)
