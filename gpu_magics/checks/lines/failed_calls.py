"""What a trace says of the lines that have run: failed calls that nobody raised, and their kernels."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpu_magics.checks.status.pending import HARMLESS
from gpu_magics.cuda.cupti import binding
from gpu_magics.cuda.cupti.records import KERNEL, Records
from gpu_magics.cuda.cupti.trace import Trace
from gpu_magics.cuda.error import CudaError
from gpu_magics.cuda.kernel_names import readable
from gpu_magics.host import notebook

Line = tuple[str, int]

# Libraries learn what a machine can do by letting calls fail, so only calls that were to do work count.
_WORK = re.compile(
    r"cu(da)?(Launch|GraphLaunch|Memcpy|Memset|Malloc|MemAlloc|HostAlloc|Free|MemFree|SetDevice$|FuncSetAttribute"
    r"|EventRecord|EventElapsedTime|StreamWaitEvent|\w+Synchronize|HostRegister|(Stream|Event)(Create|Destroy))"
)
OUT_OF_MEMORY, _NO_CONTEXT = 2, 201


class Call(NamedTuple):
    name: str
    result: int
    correlation: int
    start: int


def matters(name: str, result: int) -> bool:
    """Whether a call's status is a failure that somebody ought to hear of."""
    return bool(result and result not in HARMLESS and _WORK.match(name))


def library_of(name: str) -> str:
    return "runtime" if name.startswith("cuda") else "driver"


def placed(error: CudaError, line: Line | None) -> CudaError:
    return error._at(line and notebook.current().place(*line))


def unhandled(calls: Sequence[Call]) -> Iterator[Call]:
    """The failures among one line's calls, in order, less those that their caller dealt with."""
    by_runtime = {call.correlation for call in calls if call.name.startswith("cuda")}
    for position, call in enumerate(calls):
        if not matters(call.name, call.result):
            continue
        if not call.name.startswith("cuda") and call.correlation in by_runtime:
            continue  # a step inside a runtime call, which speaks for it
        later = calls[position + 1 :]
        read = any(each.name == "cudaGetLastError" and each.result == call.result for each in later)
        retried = call.result in (OUT_OF_MEMORY, _NO_CONTEXT) and any(
            each.name == call.name and not each.result for each in later
        )
        # A launch has no fallback: `return cudaGetLastError()` only moves the status to where it is ignored.
        if "Launch" in call.name or not (read or retried):
            yield call


class LineTrace:
    """Joins a trace's records to lines by time."""

    def __init__(self, trace: Trace) -> None:
        self.incomplete = False
        self._trace = trace
        self._starts: list[int] = []
        self._lines: list[Line] = []
        self._raised: set[int] = set()

    @property
    def shared(self) -> bool:
        return self._trace.shared

    def begin(self, line: Line) -> None:
        self._starts.append(self._trace.now())
        self._lines.append(line)

    def line_raised(self) -> None:
        """The running line has ended in an exception, so its failed calls did not go unnoticed."""
        self._raised.add(len(self._lines) - 1)

    def swallowed(self) -> list[tuple[Line, Call]]:
        """The unhandled failures since this was last asked. The devices must be idle."""
        records = self._drain(force=False)
        calls, starts = records.calls, self._starts
        failed = calls[(calls["result"] != 0) & (calls["result"] != 600)]
        found = []
        for turn in sorted({bisect_right(starts, start) - 1 for start in failed["start"].tolist()}):
            if turn >= 0 and turn not in self._raised:
                low, high = np.searchsorted(calls["start"], [*starts[turn : turn + 2], 2**63 - 1][:2])
                rows = calls[low:high][["function", "result", "correlation", "start"]].tolist()
                named = [Call(binding.function_name(function), *rest) for function, *rest in rows]
                found += [(self._lines[turn], call) for call in unhandled(named)]
        self._starts, self._lines, self._raised = [], [], set()
        return found

    def last_kernels(self) -> list[str]:
        """After a fault: the running line's kernels that are not known to have finished."""
        records = self._drain(force=True)
        launches = records.calls["correlation"][records.calls["start"] >= max(self._starts, default=0)]
        work = records.work
        kernels = work[(work["kind"] == KERNEL) & np.isin(work["correlation"], launches)]
        unfinished = kernels[kernels["end"] == 0]
        suspects = np.sort(unfinished if len(unfinished) else kernels, order="correlation")
        return list(dict.fromkeys(readable(records.names[name]) for name in suspects["name"].tolist()))

    def _drain(self, *, force: bool) -> Records:
        records = self._trace.drain(force=force)
        self.incomplete |= self._trace.full or bool(records.dropped)
        return records
