"""Switching guard bytes on and off. CuPy is not imported until they are first wanted."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from gpu_magics.checks.status import pending
from gpu_magics.cuda.error import CudaError
from gpu_magics.errors import BadType

WIDTH = 512  # bytes on each side; it keeps the alignment that CuPy's pool gives
LIMITS = (
    f"Guards see writes within {WIDTH} bytes of a CuPy allocation. They do not see reads, longer jumps, a "
    "view overrun into its own array, or other libraries' arrays: `--sanitize` sees more."
)
_standing = ExitStack()
_on = False


def set_guard(on: bool) -> None:
    """Put guard bytes round every CuPy array that is allocated from now on, or stop doing so.

    `check_device()` and `checked()` then report writes into them. Without a GPU it does nothing.
    """
    global _on
    wanted = require_switch(on) and not pending.why_nothing_to_check()
    _standing.close()
    if wanted:
        _standing.enter_context(guarding())
    _on = wanted


def is_on() -> bool:
    return _on


def require_switch(on: object) -> bool:
    if on not in (True, False):  # "off" would count as on
        raise BadType(f"pass True or False, not {on!r}")
    return bool(on)


@contextmanager
def guarding() -> Iterator[None]:
    from gpu_magics.checks.guard.guard_bytes import GUARDS

    GUARDS.install()
    try:
        yield
    finally:
        GUARDS.remove()


def earlier_overrun() -> CudaError | None:
    """Damage to any guard that exists. The devices must be idle."""
    if (module := sys.modules.get("gpu_magics.checks.guard.guard_bytes")) is None:
        return None
    from gpu_magics.variables.search import find_arrays

    error: CudaError | None = module.GUARDS.overrun(lambda: find_arrays().arrays)
    return error
