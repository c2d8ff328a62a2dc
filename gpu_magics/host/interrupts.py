"""Defers Ctrl-C where it would leave a hook or a trace behind, or be lost in a callback.

A deferred interrupt is raised when the block ends, or when we wait for the GPU. A second is never deferred.
"""

import _thread
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import TypeVar

from gpu_magics.host.callbacks import exception_would_be_lost, hook
from gpu_magics.host.forks import in_each_child

Result = TypeVar("Result")
Handler = Callable[[int, FrameType | None], object]

_RESEND_SECONDS = 0.001


class _State(threading.local):
    deferring = False
    # These are set only on the main thread, where Python runs handlers.
    pending: Handler | None = None
    resending: threading.Timer | None = None


_state = _State()


@contextmanager
def handled() -> Iterator[None]:
    """Put our handler in front of the current one, so that no interrupt is lost in a callback of ours."""
    theirs, ours = signal.getsignal(signal.SIGINT), None
    try:
        if callable(theirs) and not _is_ours(theirs) and _on_main_thread():
            signal.signal(signal.SIGINT, ours := partial(_on_interrupt, theirs))
        yield
    finally:
        outer, _state.deferring = _state.deferring, True
        try:
            if ours and (timer := _state.resending):
                timer.join()  # its signal must reach our handler, which knows that it is no new interrupt
        finally:
            if ours and signal.getsignal(signal.SIGINT) is ours and _on_main_thread():
                signal.signal(signal.SIGINT, theirs)  # unless the user's code has set its own
            _state.deferring = outer
        if not outer:
            raise_deferred()


@contextmanager
def deferred() -> Iterator[None]:
    outer = _state.deferring
    with handled():
        try:
            _state.deferring = True
            yield
        finally:
            _state.deferring = outer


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


def _is_ours(handler: object) -> bool:
    return isinstance(handler, partial) and handler.func is _on_interrupt


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@hook
def _on_interrupt(theirs: Handler, number: int, frame: FrameType | None) -> None:
    resent, _state.resending = _state.resending, None
    if resent and not _state.pending:
        return
    if exception_would_be_lost(frame):
        _state.pending, _state.resending = theirs, (timer := threading.Timer(_RESEND_SECONDS, _resend))
        timer.start()
    elif _state.deferring and (resent or not _state.pending):
        _state.pending = theirs
    else:
        _call_handler(theirs, frame)


def _resend() -> None:
    if hasattr(signal, "pthread_kill"):  # a real signal also ends a sleep
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main()


def _call_handler(handler: Handler, frame: FrameType | None) -> None:
    outer, _state.deferring, _state.pending = _state.deferring, False, None
    try:
        handler(signal.SIGINT, frame)
    finally:
        _state.deferring = outer


def _remove_handler() -> None:
    vars(_state).clear()
    if isinstance(handler := signal.getsignal(signal.SIGINT), partial) and _is_ours(handler):
        signal.signal(signal.SIGINT, handler.args[0])


in_each_child(_remove_handler)
