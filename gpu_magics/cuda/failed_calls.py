"""Finds the failed CUDA calls that their caller ignored."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpu_magics.cuda.driver.calls import OUT_OF_MEMORY

_NO_CONTEXT = 201
# Statuses that correct code expects: profiler states, not ready, already enabled, pinned or not pinned.
HARMLESS = frozenset({4, 5, 6, 7, 8, 600, 704, 705, 708, 712, 713})
# Libraries let calls fail to learn what a machine can do, so only calls that do work count.
_WORK = re.compile(
    r"cu(da)?(Launch|GraphLaunch|Memcpy|Memset|Malloc|MemAlloc|HostAlloc|Free|MemFree|SetDevice$|FuncSetAttribute"
    r"|EventRecord|EventElapsedTime|StreamWaitEvent|\w+Synchronize|HostRegister|(Stream|Event)(Create|Destroy))"
)


def is_failed_work(call: str, status: int) -> bool:
    return bool(status and status not in HARMLESS and _WORK.match(call))


def library_of(call: str) -> str:
    return "runtime" if call.startswith("cuda") else "driver"


class Call(NamedTuple):
    name: str
    result: int
    correlation: int


def unhandled(calls: Sequence[Call]) -> Iterator[Call]:
    """Yield the failures among one line's calls, except those that their caller handled."""
    by_runtime = {call.correlation for call in calls if library_of(call.name) == "runtime"}
    for position, call in enumerate(calls):
        if not is_failed_work(call.name, call.result):
            continue
        if library_of(call.name) == "driver" and call.correlation in by_runtime:
            continue  # part of a runtime call, which is reported instead
        later = calls[position + 1 :]
        read = any(each.name == "cudaGetLastError" and each.result == call.result for each in later)
        retried = call.result in (OUT_OF_MEMORY, _NO_CONTEXT) and any(
            each.name == call.name and not each.result for each in later
        )
        # A failed launch always counts: C++ often returns `cudaGetLastError()` to a caller that ignores it.
        if "Launch" in call.name or not (read or retried):
            yield call
