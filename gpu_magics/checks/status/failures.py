"""Failures that are pending, and the error for a failed call."""

import re
from collections.abc import Callable

from gpu_magics.cuda import presence, runtime
from gpu_magics.cuda.driver import calls, waits
from gpu_magics.cuda.driver.contexts import contexts_in_use
from gpu_magics.cuda.error import CudaError, error_for
from gpu_magics.cuda.failed_calls import HARMLESS
from gpu_magics.cuda.statuses import explain
from gpu_magics.errors import Unavailable
from gpu_magics.host.notebook import Place

Locate = Callable[[], Place | None]  # finding a line's cell is slow, so it is called only for an error

_CUDA_WORDS = re.compile(r"cu(da|blas|dnn|fft|solver|sparse|rand)|nccl|thrust", re.IGNORECASE)


def mentions_cuda(message: str) -> bool:
    return bool(_CUDA_WORDS.search(message))


def failure(
    code: int, library: str, place: Place | None, *, call: str = "", origin: str = "", note: str = ""
) -> CudaError:
    """Build the error for a failed call, with a one-line memory report where that helps."""
    notes = [note]
    if library == "cufft" or explain(code, library).memory:
        from gpu_magics.memory.ledger.state import brief_report

        notes.insert(0, repr(brief_report("Memory")))
    return error_for(code, library, call=call, place=place, origin=origin, notes=notes)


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
