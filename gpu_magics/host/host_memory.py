"""Checks that a copy fits on the host. One that does not fit would kill the notebook's process."""

import sys
from contextlib import suppress
from pathlib import Path

from gpu_magics.display import units
from gpu_magics.errors import TooLarge

_ALWAYS_FITS = 16 * 2**20  # asking would take longer than a small copy
_CGROUP = Path("/sys/fs/cgroup")
# For each version of cgroups: its folder, the limit, the use, and the part of the use that can be freed.
_CGROUP_FILES = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def free_and_total() -> tuple[int, int]:
    """Return the host's bytes, or those of a container's limit if they are fewer."""
    import psutil

    total, free = psutil.virtual_memory()[:2]
    for folder, *files, reclaimable in _CGROUP_FILES:
        with suppress(OSError, ValueError, KeyError):  # not this version, or no limit
            limit, use, statistics = (
                (_CGROUP / folder / file).read_text() for file in (*files, "memory.stat")
            )
            left = int(limit) - int(use) + int(dict(map(str.split, statistics.splitlines()))[reclaimable])
            free, total = min(free, max(left, 0), int(limit)), min(total, int(limit))
    return free, total


def _address_space_left() -> int:
    """Return what `ulimit -v` still allows."""
    import psutil

    process = psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_AS)[0] if hasattr(process, "rlimit") else -1
    return sys.maxsize if limit < 0 else max(int(limit - process.memory_info().vms), 0)


def require_room(nbytes: int, what: str = "a host copy") -> None:
    if nbytes > _ALWAYS_FITS and nbytes > (room := min(free_and_total()[0], _address_space_left())):
        raise TooLarge(
            f"{what} needs {units.size(nbytes)} and the host has {units.size(room)} free; "
            "take a slice, or use describe() or %gpuview, which copy little"
        )
