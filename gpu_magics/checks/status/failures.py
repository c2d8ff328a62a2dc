"""Which failed calls matter, and the error for one."""

import re
from collections.abc import Callable

from gpu_magics.cuda.error import CudaError, error_for
from gpu_magics.cuda.statuses import explain
from gpu_magics.host.notebook import Place

Locate = Callable[[], Place | None]  # finding a line's cell is slow, so it is called only for an error

OUT_OF_MEMORY = 2
# Statuses that correct code expects: profiler states, not ready, already enabled, pinned or not pinned.
HARMLESS = frozenset({4, 5, 6, 7, 8, 600, 704, 705, 708, 712, 713})
# Libraries let calls fail to learn what a machine can do, so only calls that do work count.
_WORK = re.compile(
    r"cu(da)?(Launch|GraphLaunch|Memcpy|Memset|Malloc|MemAlloc|HostAlloc|Free|MemFree|SetDevice$|FuncSetAttribute"
    r"|EventRecord|EventElapsedTime|StreamWaitEvent|\w+Synchronize|HostRegister|(Stream|Event)(Create|Destroy))"
)
_CUDA_WORDS = re.compile(r"cu(da|blas|dnn|fft|solver|sparse|rand)|nccl|thrust", re.IGNORECASE)


def mentions_cuda(message: str) -> bool:
    return bool(_CUDA_WORDS.search(message))


def is_failed_work(call: str, status: int) -> bool:
    return bool(status and status not in HARMLESS and _WORK.match(call))


def library_of(call: str) -> str:
    return "runtime" if call.startswith("cuda") else "driver"


def failure(
    code: int, library: str, place: Place | None, *, call: str = "", origin: str = "", note: str = ""
) -> CudaError:
    """Build the error for a failed call, with a one-line memory report where that helps."""
    notes = [note]
    if library == "cufft" or explain(code, library).memory:
        from gpu_magics.memory.ledger.state import brief_report

        notes.insert(0, repr(brief_report("Memory")))
    return error_for(code, library, call=call, place=place, origin=origin, notes=notes)
