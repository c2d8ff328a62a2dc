"""Errors that have happened and that nobody has been told of."""

import re
from collections.abc import Sequence

from gpu_magics import libraries
from gpu_magics.cuda import presence, runtime
from gpu_magics.cuda.driver import calls, waits
from gpu_magics.cuda.driver.contexts import Context, contexts_in_use
from gpu_magics.cuda.error import CudaError, error_for
from gpu_magics.cuda.statuses import explain
from gpu_magics.errors import Unavailable
from gpu_magics.sync import gate

# Answers that healthy code asks for: profiler states, not ready, already enabled, pinned or unpinned.
HARMLESS = frozenset({4, 5, 6, 7, 8, 600, 704, 705, 708, 712, 713})
_CUDA_WORDS = re.compile(r"cu(da|blas|dnn|fft|solver|sparse|rand)|nccl|thrust", re.IGNORECASE)


def speaks_of_cuda(message: str) -> bool:
    return bool(_CUDA_WORDS.search(message))


def why_nothing_to_check() -> str | None:
    """The reason where there is no GPU. With one that we cannot reach, silence would pass for health."""
    if reason := presence.why_no_gpu():
        return reason
    if not calls.bindings_installed():
        raise Unavailable(f"Checking the GPU {presence.needs_extra()}.")
    return None


def as_runtime_error(error: CudaError) -> CudaError:
    """Our own wait is no news to the user, and libraries report these faults under the runtime's names."""
    return error_for(error.code or 0, "runtime")


def wait(contexts: Sequence[Context]) -> bool:
    """Wait for everything that the libraries have accepted, and raise its fault. False during a capture."""
    if not gate.wait_for(contexts):
        return False
    for library in libraries.imported():
        try:
            library.wait_for_dispatch()
        except RuntimeError:  # the library's account of a fault, which the driver gives better
            gate.wait_for(contexts)
    return True


def last_error(*, search: bool = True) -> CudaError | None:
    """A failed call that a shared runtime still remembers. Reading it clears it."""
    code = runtime.take_last_error(search=search)
    return error_for(code, "runtime") if code and code not in HARMLESS else None


def lost_context() -> CudaError | None:
    """The fatal error that has already surfaced, if one has. It does not wait."""
    try:
        code = max(map(waits.known_fault, contexts_in_use()), default=0)
    except CudaError as error:
        code = error.code or 0
    return error_for(code, "runtime") if code and explain(code).fatal else None
