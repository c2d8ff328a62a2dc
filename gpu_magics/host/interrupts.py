"""Defers Ctrl-C during our set-up and clean-up, where it would leave a hook or a trace behind.

A deferred interrupt is raised when the block ends, or when we wait for the GPU. A second is never deferred.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import TypeVar

Result = TypeVar("Result")
Handler = Callable[[int, FrameType | None], object]


class _State(threading.local):
    deferring = False
    pending: Handler | None = None  # set only on the main thread, where Python runs handlers


_state = _State()


@contextmanager
def deferred() -> Iterator[None]:
    theirs = signal.getsignal(signal.SIGINT)
    outer, ours = _state.deferring, None
    try:
        if callable(theirs) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, ours := partial(_on_interrupt, theirs))
        _state.deferring = True
        yield
    finally:
        _state.deferring = outer
        if ours and signal.getsignal(signal.SIGINT) is ours:  # the user's code may have set its own
            signal.signal(signal.SIGINT, theirs)
        if not outer:
            raise_deferred()


def allowed(function: Callable[[], Result]) -> Result:
    """Call `function` with interrupts allowed. This makes no system call, so it can be in a timed span."""
    outer, _state.deferring = _state.deferring, False
    try:
        raise_deferred()
        return function()
    finally:
        _state.deferring = outer


def raise_deferred() -> None:
    """Raise the deferred interrupt, if there is one. Call it in loops that wait."""
    if handler := _state.pending:
        _call_handler(handler, None)


def _on_interrupt(theirs: Handler, number: int, frame: FrameType | None) -> None:
    if _state.deferring and not _state.pending:
        _state.pending = theirs
    else:
        _call_handler(theirs, frame)


def _call_handler(handler: Handler, frame: FrameType | None) -> None:
    outer, _state.deferring, _state.pending = _state.deferring, False, None
    try:
        handler(signal.SIGINT, frame)  # it may be the handler of an outer `deferred` block
    finally:
        _state.deferring = outer
