"""Keeps our background threads out of CUDA and the array libraries, at the moments when that is not safe."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from gpu_magics.host.forks import fork_safe

_WAIT_SECONDS = 2.0  # a reading can hang, as NVML's does when a GPU has failed

# A background thread holds this during each of its readings.
background_read = fork_safe(threading.RLock())
_forking = threading.local()


@contextmanager
def background_reads_paused() -> Iterator[None]:
    with ExitStack() as stack:
        if background_read.acquire(timeout=_WAIT_SECONDS):
            stack.callback(background_read.release)
        yield


def _before_fork() -> None:
    """We cannot open a library's own locks in the child."""
    _forking.locked = background_read.acquire(timeout=_WAIT_SECONDS)


def _after_fork() -> None:
    if _forking.locked:
        background_read.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork)
