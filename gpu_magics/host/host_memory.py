"""Checks that a copy fits on the host. One that does not fit would kill the notebook's process."""

from pathlib import Path

from gpu_magics.display import units
from gpu_magics.errors import TooLarge

_ALWAYS_FITS = 16 * 2**20  # asking would take longer than a small copy
_CGROUP = Path("/sys/fs/cgroup")
# For each version of cgroups: the limit, the use, and the part of the use that the system can take back.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    (
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        "total_inactive_file",
    ),
)


def available() -> int:
    """Return the host's free bytes, or what a container's limit leaves if that is less."""
    import psutil

    room = [int(psutil.virtual_memory().available)]
    for limit, use, statistics, reclaimable in _CGROUP_FILES:
        try:
            figures = dict(line.split() for line in (_CGROUP / statistics).read_text().splitlines())
            left = int((_CGROUP / limit).read_text()) - int((_CGROUP / use).read_text())
            room.append(max(left + int(figures[reclaimable]), 0))
        except (OSError, ValueError, KeyError):  # not this version, or no limit
            continue
    return min(room)


def require_room(nbytes: int, what: str = "a host copy") -> None:
    if nbytes > _ALWAYS_FITS and nbytes > (room := available()):
        raise TooLarge(
            f"{what} needs {units.size(nbytes)} and the host has {units.size(room)} free; "
            "take a slice, or use describe() or %gpuview, which copy little"
        )
