"""Keeps a fork from happening while one of our threads is reading."""

import os
import threading

_WAIT_SECONDS = 2.0  # a reading can hang, as NVML's does when a GPU has failed


class _ForkGuard(threading.local):
    """Hold `reading` in a background thread. A child forked meanwhile would inherit locks that never open."""

    reading = threading.RLock()
    held = False

    def before(self) -> None:
        self.held = self.reading.acquire(timeout=_WAIT_SECONDS)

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
