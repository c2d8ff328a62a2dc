"""Keeps Ctrl-C out of our set-up and clean-up, where it would leave a hook or a trace behind.

A held interrupt is raised when the hold ends, or as soon as we wait for the GPU. A second is never held.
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
    holding = False
    pending: Handler | None = None  # only ever on the main thread, where Python runs handlers


_state = _State()


@contextmanager
def held() -> Iterator[None]:
    theirs = signal.getsignal(signal.SIGINT)
    outer, ours = _state.holding, None
    try:
        if callable(theirs) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, ours := partial(_on_interrupt, theirs))
        _state.holding = True
        yield
    finally:
        _state.holding = outer
        if ours and signal.getsignal(signal.SIGINT) is ours:  # the user's code may have set its own
            signal.signal(signal.SIGINT, theirs)
        if not outer:
            deliver()


def lifted(function: Callable[[], Result]) -> Result:
    """Call `function` with no hold. It makes no system call, so it can stand inside a timed span."""
    outer, _state.holding = _state.holding, False
    try:
        deliver()
        return function()
    finally:
        _state.holding = outer


def deliver() -> None:
    """Raise the interrupt that is being held, if there is one. For loops that wait."""
    if handler := _state.pending:
        _pass_on(handler, None)


def _on_interrupt(theirs: Handler, number: int, frame: FrameType | None) -> None:
    if _state.holding and not _state.pending:
        _state.pending = theirs
    else:
        _pass_on(theirs, frame)


def _pass_on(handler: Handler, frame: FrameType | None) -> None:
    outer, _state.holding, _state.pending = _state.holding, False, None
    try:
        handler(signal.SIGINT, frame)  # it may be an outer hold's
    finally:
        _state.holding = outer
