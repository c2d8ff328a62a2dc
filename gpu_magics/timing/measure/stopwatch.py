"""Measures the elapsed, host and wall time of a run."""

from time import perf_counter
from typing import NamedTuple

from gpu_magics.cuda import presence
from gpu_magics.cuda.cupti.trace import own_work
from gpu_magics.cuda.driver.contexts import Context, contexts_in_use
from gpu_magics.cuda.driver.events import EventPair
from gpu_magics.cuda.error import CudaError
from gpu_magics.sync.capture import is_capturing
from gpu_magics.sync.wait import wait_for_gpu

CAPTURING = "A CUDA graph is being captured, so the GPU cannot be waited for or timed."
STARTED_CUDA = (
    "This run started CUDA on a device, so its wall time includes start-up. Run it again for GPU time."
)
NO_CUDA = "Nothing in this process has used the GPU, so this is wall time."
_WARM_UPS = 3  # the first uses of an event and of our code are slow, which would add to the time


class Lap(NamedTuple):
    host: float
    wall: float | None = None
    elapsed: float | None = None
    reason: str = ""  # why `elapsed` is None
    error: CudaError | None = None


class Stopwatch:
    """Times any number of laps. A CUDA error is returned in the lap, and never raised."""

    def __init__(self) -> None:
        self.contexts: list[Context] = []
        self._pairs: list[EventPair] = []
        self._reason = ""
        self._error: CudaError | None = None

    @property
    def blocked(self) -> bool:
        """Whether `prepare` found a graph capture or a CUDA error, so that we must not use the GPU."""
        return bool(self._reason or self._error)

    def close(self) -> None:
        while self._pairs:
            self._pairs.pop().close()

    def prepare(self) -> None:
        """Wait for earlier work, so that the next lap does not include it."""
        self._reason, self._error = "", None
        try:
            with own_work():
                contexts = contexts_in_use()
                if not wait_for_gpu(contexts):
                    self._reason = CAPTURING
                    return
                if contexts != self.contexts or len(self._pairs) != len(contexts):
                    self.close()
                    self.contexts, self._pairs = contexts, [EventPair(context) for context in contexts]
                    for _ in range(_WARM_UPS):
                        self.start()
                        is_capturing(contexts)
                        self._stop_events(contexts)
        except CudaError as error:
            self._error = error

    def start(self) -> None:
        """Start a lap. Call `prepare` first."""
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
        if not wait_for_gpu(self.contexts, wait=self._stop_events):
            return Lap(host, reason=CAPTURING)
        with own_work():  # this wait covers any new context, and flushes what the kernels printed
            if not wait_for_gpu(contexts := contexts_in_use()):
                return Lap(host, reason=CAPTURING)
        if not set(contexts) <= set(self.contexts):
            return Lap(host, perf_counter() - self._began, reason=STARTED_CUDA)
        wall = self._finished - self._began
        if self._pairs:
            # While another process has the GPU, the first event is recorded late.
            return Lap(host, wall, max(host, *(pair.seconds() for pair in self._pairs)))
        if reason := presence.why_no_gpu():
            return Lap(host, wall, reason=f"{reason} This is wall time.")
        if reason := presence.why_no_cuda("Waiting for the GPU and timing it"):
            return Lap(host, reason=reason)
        return Lap(host, wall, reason=NO_CUDA)

    def _stop_events(self, contexts: object) -> None:
        for pair in self._pairs:
            pair.stop()
        for pair in self._pairs:
            pair.wait()
        self._finished = perf_counter()
