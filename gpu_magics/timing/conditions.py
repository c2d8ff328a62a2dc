"""What else was going on while we measured: throttling, and other processes."""

from collections.abc import Iterable, Iterator

from gpu_magics.cuda import devices, nvml
from gpu_magics.display.blocks import Note
from gpu_magics.display.units import counted


class Conditions:
    def __init__(self) -> None:
        self._throttles: dict[int, set[str]] = {}
        self._others: dict[int, int] = {}

    def look(self, numbers: Iterable[int]) -> None:
        """At these devices, on each of which this process has a context."""
        for number in numbers:
            gpu = devices.device(number).gpu
            self._throttles.setdefault(number, set()).update(nvml.throttle_reasons(gpu) or ())
            if number not in self._others:  # on a crowded GPU this takes most of a second
                # Counted, not matched by PID, which a container hides. A desktop's graphics do not count.
                self._others[number] = max(len(nvml.ask(gpu, "ComputeRunningProcesses") or ()) - 1, 0)

    def warnings(self, only: Iterable[int] = ()) -> Iterator[Note]:
        for number in sorted(set(only) & set(self._others) or self._others):
            if reasons := " and ".join(sorted(self._throttles[number])):
                yield Note(
                    f"GPU {number} was throttled by {reasons}, so it can run faster than this.", "warning"
                )
            if self._others[number]:
                others = counted(self._others[number], "other process", "other processes")
                yield Note(
                    f"GPU {number} was shared with {others}, whose work can distort these times.", "warning"
                )
