"""Keeps a forked child, such as a DataLoader's worker, free of our hooks and locks."""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_WAIT_SECONDS = 2.0  # a reading can hang, as NVML's does when a GPU has failed
Lock = TypeVar("Lock")


def in_each_child(function: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def fork_safe(lock: Lock) -> Lock:
    """Open this long-lived lock in each child, where the thread that held it does not exist."""
    untyped: Any = lock
    in_each_child(lambda: untyped._at_fork_reinit())  # as the standard library does with its own locks
    return lock


# Hold this while a background thread reads a library, whose own locks we cannot open in a child.
no_fork = fork_safe(threading.RLock())
_forking = threading.local()


def _before_fork() -> None:
    _forking.locked = no_fork.acquire(timeout=_WAIT_SECONDS)


def _after_fork() -> None:
    if _forking.locked:
        no_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork)
