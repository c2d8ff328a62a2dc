"""Hides the output of a benchmark's repeated runs."""

import ctypes
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path


@contextmanager
def silence() -> Iterator[None]:
    """Silence Python's streams, logging, and the C streams that a kernel's printf writes to."""
    with ExitStack() as stack:
        sink = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8", errors="replace"))
        _flush()
        for descriptor in 1, 2:
            original = os.dup(descriptor)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, descriptor)
            os.dup2(sink.fileno(), descriptor)
        stack.callback(_flush)
        stack.enter_context(redirect_stdout(sink))
        stack.enter_context(redirect_stderr(sink))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()  # its handlers still write to the original streams
        yield


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
