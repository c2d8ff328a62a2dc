"""The thread that takes samples, and keeps out of the way of a fork and of the interpreter's exit."""

import atexit
import os
import threading
from collections.abc import Callable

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
    """Calls `tick` every `interval()` seconds, until it is stopped."""

    def __init__(self, tick: Callable[[], None], interval: Callable[[], float]) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(
            target=self._run, args=(tick, interval), name="gpu_magics sampler", daemon=True
        )
        # A daemon thread that is inside a framework's C++ when the interpreter ends aborts the process.
        atexit.register(self.join)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def join(self) -> None:
        self.stop()
        if self._thread is not threading.current_thread():
            self._thread.join(_PATIENCE_SECONDS)

    def _run(self, tick: Callable[[], None], interval: Callable[[], float]) -> None:
        try:
            while not self._stopped.wait(interval()):
                tick()
        finally:
            atexit.unregister(self.join)
