"""The three clocks of one run: elapsed on the GPU, host, and wall."""

from time import perf_counter
from typing import NamedTuple

from gpu_magics import libraries
from gpu_magics.cuda import presence
from gpu_magics.cuda.cupti.trace import own_work
from gpu_magics.cuda.driver.contexts import Context, contexts_in_use
from gpu_magics.cuda.driver.events import EventPair
from gpu_magics.cuda.error import CudaError
from gpu_magics.sync import gate
from gpu_magics.timing.capture_shortcut import capture_test

CAPTURING = "A CUDA graph is being captured, so the GPU cannot be waited for or timed."
STARTED_CUDA = (
    "This run started CUDA on a device, so its wall time includes start-up. Run it again for GPU time."
)
NO_CUDA = "Nothing in this process has used the GPU, so this is the wall clock's time."
_REHEARSALS = 3  # an event's first use, and cold code, cost microseconds that would be counted


class Lap(NamedTuple):
    host: float
    wall: float | None = None
    elapsed: float | None = None
    reason: str = ""  # why `elapsed` is None
    error: CudaError | None = None


class Stopwatch:
    """Times any number of laps. It never raises for the GPU's sake: a lap says what went wrong."""

    def __init__(self) -> None:
        self.contexts: list[Context] = []
        self._pairs: list[EventPair] = []
        self._reason = ""
        self._error: CudaError | None = None

    @property
    def blocked(self) -> bool:
        """Whether `settle` met a graph capture or a lost context, so that the GPU must be left alone."""
        return bool(self._reason or self._error)

    def close(self) -> None:
        while self._pairs:
            self._pairs.pop().close()

    def settle(self) -> None:
        """Wait for earlier work, so that the next lap is not charged with it."""
        self._reason, self._error = "", None
        try:
            with own_work():
                contexts = contexts_in_use()
                if not gate.wait_for(contexts):
                    self._reason = CAPTURING
                    return
                if _wait_for_dispatch():
                    gate.wait_for(contexts)
                self._capturing = capture_test(contexts)
                if contexts != self.contexts or len(self._pairs) != len(contexts):
                    self.close()
                    self.contexts, self._pairs = contexts, [EventPair(context) for context in contexts]
                    for _ in range(_REHEARSALS):
                        self.start()
                        self._capturing()
                        self._stop_and_wait()
        except CudaError as error:
            self._error = error

    def start(self) -> None:
        """Follows `settle`."""
        pairs = [] if self.blocked else self._pairs
        self._began = perf_counter()
        for pair in pairs:
            pair.start()

    def stop(self) -> Lap:
        host = perf_counter() - self._began
        if self.blocked:
            return Lap(host, reason=self._reason, error=self._error)
        try:
            return self._finish(host)
        except CudaError as error:
            return Lap(host, error=error.with_traceback(None))

    def _finish(self, host: float) -> Lap:
        if self._capturing():
            return Lap(host, reason=CAPTURING)
        finished = self._stop_and_wait()
        with own_work():
            if _wait_for_dispatch():
                finished = self._stop_and_wait()
            if (contexts := contexts_in_use()) != self.contexts:
                if not gate.wait_for(contexts):
                    return Lap(host, reason=CAPTURING)
                if not set(contexts) <= set(self.contexts):
                    return Lap(host, perf_counter() - self._began, reason=STARTED_CUDA)
            gate.wait_for(contexts)  # at once; it brings out what the kernels printed
        wall = finished - self._began
        if self._pairs:
            return Lap(host, wall, max(pair.seconds() for pair in self._pairs))
        if reason := presence.why_no_gpu():
            return Lap(host, wall, reason=f"{reason} This is the wall clock's time.")
        if reason := presence.why_no_cuda("Waiting for the GPU and timing it"):
            return Lap(host, reason=reason)
        return Lap(host, wall, reason=NO_CUDA)

    def _stop_and_wait(self) -> float:
        for pair in self._pairs:
            pair.stop()
        for pair in self._pairs:
            pair.wait()
        return perf_counter()


def _wait_for_dispatch() -> bool:
    """Whether a library still had work of its own queued, as JAX may."""
    return sum(bool(library.wait_for_dispatch()) for library in libraries.imported()) > 0
