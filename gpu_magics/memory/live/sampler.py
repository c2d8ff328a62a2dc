"""The thread that takes samples, and keeps out of the way of a fork and of the interpreter's exit."""

import atexit
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic

HURRY_SECONDS = 0.25
_PATIENCE_SECONDS = 2.0  # for a reading that hangs, as NVML's does when a GPU has fallen off the bus


class _ForkGuard(threading.local):
    """A child forked in the middle of a reading would inherit NVML's lock, or an import's, held for ever."""

    reading = threading.RLock()
    held = False

    def before(self) -> None:
        self.held = self.reading.acquire(timeout=_PATIENCE_SECONDS)

    def in_parent(self) -> None:
        if self.held:
            self.reading.release()

    def in_child(self) -> None:
        _ForkGuard.reading = threading.RLock()


fork_guard = _ForkGuard()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=fork_guard.before, after_in_parent=fork_guard.in_parent, after_in_child=fork_guard.in_child
    )


class Sampler:
    """Calls `tick` every `interval()` seconds, until it is stopped. `tick` is told whether it was hurried.

    Only this thread reads the driver, which can block for seconds while other processes start.
    """

    def __init__(self, tick: Callable[[bool], None], interval: Callable[[], float]) -> None:
        self._requests: SimpleQueue[threading.Event] = SimpleQueue()
        self._stopped = False
        self._busy_since: float | None = None
        self._thread = threading.Thread(
            target=self._run, args=(tick, interval), name="gpu_magics sampler", daemon=True
        )
        # A daemon thread that is inside a framework's C++ when the interpreter ends aborts the process.
        atexit.register(self.join)
        self._thread.start()

    def hurry(self) -> None:
        """Have a sample taken now, and wait for it briefly: not at all, if a reading is stuck."""
        since = self._busy_since
        self._requests.put(taken := threading.Event())
        taken.wait(HURRY_SECONDS if since is None else since + HURRY_SECONDS - monotonic())

    def stop(self) -> None:
        self._stopped = True
        self._requests.put(threading.Event())

    def join(self) -> None:
        self.stop()
        if self._thread is not threading.current_thread():
            self._thread.join(_PATIENCE_SECONDS)

    def _run(self, tick: Callable[[bool], None], interval: Callable[[], float]) -> None:
        try:
            while True:
                requests = []
                with suppress(Empty):
                    requests.append(self._requests.get(timeout=interval()))
                while not self._requests.empty():
                    requests.append(self._requests.get())
                if self._stopped:
                    return
                self._busy_since = monotonic()
                tick(bool(requests))
                self._busy_since = None
                for taken in requests:
                    taken.set()
        finally:
            atexit.unregister(self.join)
