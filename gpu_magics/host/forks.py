"""Keeps a forked child, such as a DataLoader's worker, free of our hooks and locks."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

Lock = TypeVar("Lock")


def in_each_child(function: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def fork_safe(lock: Lock) -> Lock:
    """Open this long-lived lock in each child, where the thread that held it does not exist."""
    untyped: Any = lock
    in_each_child(lambda: untyped._at_fork_reinit())  # as the standard library does with its own locks
    return lock
