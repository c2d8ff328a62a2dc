"""Keeps the repeats of a benchmark from printing a thousand times."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

_STDOUT = 1


@contextmanager
def silence() -> Iterator[None]:
    """Python's two streams, and the C library's stdout, which a kernel's printf goes to."""
    with ExitStack() as stack:
        sink = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8", errors="replace"))
        sys.stdout.flush()
        _flush_c()
        original = os.dup(_STDOUT)
        stack.callback(os.close, original)
        stack.callback(os.dup2, original, _STDOUT)
        stack.callback(_flush_c)
        os.dup2(sink.fileno(), _STDOUT)
        stack.enter_context(redirect_stdout(sink))
        stack.enter_context(redirect_stderr(sink))
        yield


def _flush_c() -> None:
    ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
