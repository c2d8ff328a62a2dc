"""Errors that have happened, and that have not been reported yet."""

from gpu_magics.checks.status.failures import HARMLESS
from gpu_magics.cuda import presence, runtime
from gpu_magics.cuda.driver import calls, waits
from gpu_magics.cuda.driver.contexts import contexts_in_use
from gpu_magics.cuda.error import CudaError
from gpu_magics.cuda.statuses import explain
from gpu_magics.errors import Unavailable


def why_nothing_to_check() -> str | None:
    """Say why there is no GPU. Raise if there is one that we cannot reach, or it would seem healthy."""
    if reason := presence.why_no_gpu():
        return reason
    if not calls.bindings_installed():
        raise Unavailable(f"Checking the GPU {presence.needs_extra()}.")
    return None


def take_last_status(*, search: bool = True) -> int:
    """Read and clear the status of the last failed call in a shared runtime. 0 means none."""
    code = runtime.take_last_error(search=search)
    return 0 if code in HARMLESS else code


def fatal_status() -> int:
    """Return the status that has already made a context unusable, or 0. It does not wait."""
    try:
        code = max(map(waits.known_fault, contexts_in_use()), default=0)
    except CudaError as error:
        code = error.code or 0
    return code if code and explain(code).fatal else 0
