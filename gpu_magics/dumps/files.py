"""Opens a dump so that a failed write loses no earlier record."""

import os
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any
from uuid import uuid4

from gpu_magics.errors import BadType
from gpu_magics.host.forks import fork_safe

_append_lock = fork_safe(threading.Lock())


def path_of(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise BadType(f"a path is text or a Path, not {type(path).__name__}")
    return Path(path).expanduser()


@contextmanager
def open_to_append(path: Path) -> Iterator[FileIO]:
    """Open and lock the file. It is unbuffered, so that a failed write can be undone."""
    path.open("ab").close()  # creates the file; we cannot write in this mode, which ignores seek
    with _append_lock, FileIO(path, "r+") as file:
        _lock_file(file, "LOCK_EX")
        try:
            yield file
        finally:
            _lock_file(file, "LOCK_UN")  # closing is not enough, because a forked child shares the lock


def _lock_file(file: FileIO, operation: str) -> None:
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(file, getattr(fcntl, operation))


@contextmanager
def open_to_replace(path: Path) -> Iterator[FileIO]:
    """Open a new file, which replaces the old one only when it is complete."""
    path = path.resolve()
    path.open("ab").close()  # fails for a read-only file, which renaming would replace
    temporary = path.with_name(f".{uuid4().hex}.tmp")
    try:
        with FileIO(temporary, "x+") as file:
            yield file
        shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_all(file: FileIO, content: Any) -> None:
    """Write all of `content`. One call writes only a part on a full disk, or above 2 GiB."""
    left = memoryview(content)
    while left:
        left = left[file.write(left) :]
