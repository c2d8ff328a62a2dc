"""Hides what a benchmark's repeated runs print. Other threads, and log files, lose nothing."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpu_magics.host.intercept import skipped_on_this_thread
from gpu_magics.host.threads import user_has_other_threads


@contextmanager
def silence() -> Iterator[None]:
    """Silence this thread's writes to Python's streams, which stay the same objects."""
    with ExitStack() as stack:
        for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
            stack.enter_context(skipped_on_this_thread(stream, "write"))
        # C code and a kernel's printf write to the process's descriptors, which all threads share.
        if not user_has_other_threads():
            stack.enter_context(_descriptors_silenced())
        yield


@contextmanager
def _descriptors_silenced() -> Iterator[None]:
    with ExitStack() as stack, Path(os.devnull).open("wb") as sink:
        _flush()
        for descriptor in 1, 2:
            original = os.dup(descriptor)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, descriptor)
            os.dup2(sink.fileno(), descriptor)
        stack.callback(_flush)
        yield


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
