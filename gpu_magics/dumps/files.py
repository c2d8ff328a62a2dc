"""Opening a dump so that nothing in it can be lost."""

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

_one_thread = threading.Lock()


def path_of(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise BadType(f"a path is text or a Path, not {type(path).__name__}")
    return Path(path).expanduser()


@contextmanager
def to_append(path: Path) -> Iterator[FileIO]:
    """Unbuffered, so that a failed write can be undone. Writers take turns."""
    path.open("ab").close()  # append mode creates the file, but cannot go back into it
    with _one_thread, FileIO(path, "r+") as file:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
        yield file


@contextmanager
def to_replace(path: Path) -> Iterator[FileIO]:
    """A new file, which takes the old one's place only once it is whole."""
    path = path.resolve()
    path.open("ab").close()  # renaming would go round a file's being read-only
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        with FileIO(draft, "x+") as file:
            yield file
        shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_all(file: FileIO, content: Any) -> None:
    """One write may take only a part: on a full disk, and always past 2 GiB."""
    left = memoryview(content)
    while left:
        left = left[file.write(left) :]
