"""Notices what can distort a time: throttling, and other processes on the GPU."""

from collections.abc import Iterable, Iterator

from gpu_magics.cuda import devices, nvml
from gpu_magics.display.units import counted


class GpuConditions:
    def __init__(self) -> None:
        self._throttles: dict[int, set[str]] = {}
        self._others: dict[int, int] = {}

    def sample(self, numbers: Iterable[int]) -> None:
        """Query these devices. This process must have a context on each."""
        for number in numbers:
            gpu = devices.device(number).gpu
            self._throttles.setdefault(number, set()).update(nvml.throttle_reasons(gpu) or ())
            if number not in self._others:  # only once, because it can take most of a second
                # A container hides PIDs, so subtract one for this process.
                self._others[number] = max(len(nvml.ask(gpu, "ComputeRunningProcesses") or ()) - 1, 0)

    def warnings(self, used: set[int]) -> Iterator[str]:
        """Warn about the devices that did the work, or about all if those are unknown."""
        for number in sorted(used & set(self._others) or self._others):
            if reasons := " and ".join(sorted(self._throttles[number])):
                yield f"GPU {number} was throttled by {reasons}, so it can run faster than this."
            if self._others[number]:
                others = counted(self._others[number], "other process", "other processes")
                yield f"GPU {number} was shared with {others}, whose work can distort these times."
