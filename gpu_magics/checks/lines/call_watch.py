"""Reading a trace for the failed calls that no library raised, and for the kernels behind a fault."""

from collections.abc import Iterator

import numpy as np

from gpu_magics.cuda.cupti import binding
from gpu_magics.cuda.cupti.records import KERNEL, Records
from gpu_magics.cuda.cupti.trace import Trace
from gpu_magics.cuda.driver.calls import NOT_READY
from gpu_magics.cuda.failed_calls import Call, unhandled
from gpu_magics.cuda.kernel_names import readable
from gpu_magics.memory.leaks import LeakWatch
from gpu_magics.scopes.scope import Scope
from gpu_magics.scopes.scope_log import ScopeLog, thread_number
from gpu_magics.timing import spans
from gpu_magics.timing.trace_records import queue_times


class CallWatch:
    def __init__(self, trace: Trace, leaks: LeakWatch) -> None:
        self.trace, self.leaks = trace, leaks
        self.log = ScopeLog(trace.now)
        self.incomplete = False
        self._user_calls = 0
        self._streams: set[int] = set()  # that the user's code gave work to
        self._lines_with_work = self._own_spans_read = 0
        self._raised: set[int] = set()  # positions in the log

    def line_raised(self) -> None:
        """Ignore the running line's failed calls, because its exception has reported them."""
        self._raised.add(len(self.log) - 1)

    def take_failures(self) -> list[tuple[Scope, Call]]:
        """Return the unhandled failures since the last time, with their lines. The devices must be idle."""
        records, failures = self._drain(force=False), []
        calls = records.calls
        self._note_user_activity(records)
        if len(records.blocks):
            self.leaks.add(records.blocks, self.log.moves())
        if (failed := (calls["result"] != 0) & (calls["result"] != NOT_READY)).any():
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

    def unseen(self, *, waits_for_ops: bool) -> Iterator[str]:
        if len(self._streams) > 1 and (waits_for_ops or self._lines_with_work > 1):
            unit = "op" if waits_for_ops else "line"
            serialized = f"Waiting after each {unit} serialized {len(self._streams)} streams"
            yield f"{serialized}, which can hide a race between them."
        if self.incomplete:
            yield "The trace lost some calls, so some failed calls may be missing."

    @property
    def user_calls(self) -> int | None:
        """The count of CUDA calls that were not ours, at the last `take_failures`. None if some were lost."""
        return None if self.incomplete else self._user_calls

    def _note_user_activity(self, records: Records) -> None:
        own_spans = self.trace.own_spans[self._own_spans_read :]
        self._own_spans_read += len(own_spans) // 2 * 2
        is_ours = spans.span_index(own_spans, records.calls["start"]) >= 0
        is_ours &= records.calls["thread"] == thread_number()  # JAX launches during our wait for it
        self._user_calls += int(np.count_nonzero(~is_ours))
        if len(records.work):
            queued, _ = queue_times(records)
            users = spans.span_index(own_spans, queued) < 0
            self._streams.update(
                (records.work["device"].astype("i8") << 32 | records.work["stream"])[users].tolist()
            )
            self._lines_with_work += len(np.unique(self.log.moves().move_at(queued[users])))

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
