"""Reading a trace for the failed calls that no library raised, and for the kernels behind a fault."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpu_magics.checks.status.failures import OUT_OF_MEMORY, is_failed_work, library_of
from gpu_magics.cuda.cupti import binding
from gpu_magics.cuda.cupti.records import KERNEL, Records
from gpu_magics.cuda.cupti.trace import Trace
from gpu_magics.cuda.kernel_names import readable
from gpu_magics.scopes.scope import Scope
from gpu_magics.scopes.scope_log import ScopeLog

_NO_CONTEXT, _NOT_READY = 201, 600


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


class CallWatch:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.log = ScopeLog(trace.now)
        self.incomplete = False
        self._raised: set[int] = set()  # positions in the log

    def line_raised(self) -> None:
        """Ignore the running line's failed calls, because its exception has reported them."""
        self._raised.add(len(self.log) - 1)

    def take_failures(self) -> list[tuple[Scope, Call]]:
        """Return the unhandled failures since the last time, with their lines. The devices must be idle."""
        calls, failures = self._drain(force=False).calls, []
        if (failed := (calls["result"] != 0) & (calls["result"] != _NOT_READY)).any():
            moves = self.log.moves()
            positions = moves.move_at(calls["start"])
            for position in sorted(set(positions[failed].tolist()) - self._raised):
                if line := moves.scopes[moves.where[position]]:
                    rows = calls[positions == position][["function", "result", "correlation"]].tolist()
                    named = [Call(binding.function_name(function), *rest) for function, *rest in rows]
                    failures += [(line, call) for call in unhandled(named)]
        self.log.clear()
        self._raised.clear()
        return failures

    def unfinished_kernels(self) -> list[str]:
        """After a fault, name the running line's kernels that are not known to have finished."""
        records = self._drain(force=True)
        launches = records.calls["correlation"][records.calls["start"] >= self.log.moves().times[-1]]
        work = records.work
        kernels = work[(work["kind"] == KERNEL) & np.isin(work["correlation"], launches)]
        unfinished = kernels[kernels["end"] == 0]
        suspects = np.sort(unfinished if len(unfinished) else kernels, order="correlation")
        return list(dict.fromkeys(readable(records.names[name]) for name in suspects["name"].tolist()))

    def _drain(self, *, force: bool) -> Records:
        records = self.trace.drain(force=force)
        self.incomplete |= self.trace.full or bool(records.dropped)
        return records
