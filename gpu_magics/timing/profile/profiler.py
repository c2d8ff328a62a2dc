"""One run under the trace, with the time at which each line began."""

import os
import time
from contextlib import ExitStack, closing

import numpy as np

from gpu_magics.cuda import presence
from gpu_magics.cuda.cupti import binding
from gpu_magics.cuda.cupti.records import CALL, WORK, Records
from gpu_magics.cuda.cupti.trace import Trace
from gpu_magics.cuda.hardware import hardware
from gpu_magics.display.blocks import Note
from gpu_magics.display.units import duration
from gpu_magics.errors import Unavailable
from gpu_magics.scopes.lines import follow_lines
from gpu_magics.timing import spans
from gpu_magics.timing.measure.stopwatch import NO_CUDA, Lap, Stopwatch
from gpu_magics.timing.profile import chrome_trace, profile_tables
from gpu_magics.timing.profile.attribution import attribute
from gpu_magics.timing.profile.line_log import MOST_MOVES, LineLog
from gpu_magics.timing.profile.profile_result import Profile as Profile
from gpu_magics.timing.profile.verdict import judge
from gpu_magics.timing.request import Amount, Baseline, Params, Request

_NOTICEABLE = 0.05  # of the run's length
_NOTHING = Records(np.empty(0, WORK), np.empty(0, CALL), [])


class profile:
    """Trace one run of a block, for any library, and give each kernel, copy and sync to its line.

        with profile() as p: ...

    It waits for the GPU before and after the block, and never inside it. Where there can be no trace, the
    block still runs and is timed. `save` is a path for a Chrome trace; the other arguments are as in
    `benchmark`. Gives a `Profile`, which is filled in at the end.
    """

    def __init__(
        self,
        name: str = "",
        *,
        params: Params = None,
        baseline: Baseline = None,
        bytes: Amount = None,
        flops: Amount = None,
        save: str | os.PathLike[str] | None = None,
    ) -> None:
        self._request = Request(name, params, baseline, bytes, flops)
        self._file = None if save is None else chrome_trace.writable_path(save)

    def __enter__(self) -> Profile:
        self._result = Profile(self._request.name, self._request.params)
        self._trace: Trace | None = None
        with ExitStack() as stack:
            self._stopwatch = stack.enter_context(closing(Stopwatch()))
            self._stopwatch.settle()
            try:
                if not self._stopwatch.blocked:
                    self._trace = stack.enter_context(Trace())
            except Unavailable as refusal:
                if not presence.why_no_cuda("Tracing"):  # otherwise the lap gives the reason
                    self._warn(f"Not profiled on the GPU. {refusal}")
            self._stopwatch.settle()  # the first calls after attaching are slow
            self._now = self._trace.now if self._trace else time.perf_counter_ns
            self._log = LineLog(self._now)
            stack.enter_context(follow_lines(self._log.on_move))
            self._stack = stack.pop_all()
        self._log.begin()
        self._stopwatch.start()
        return self._result

    def __exit__(self, error_type: type[BaseException] | None, *exception: object) -> None:
        with self._stack:
            if error_type is not None:
                return
            ended, lap = self._now(), self._stopwatch.stop()
        self._fill(lap, ended)
        if self._file and self._result.busy is not None:
            self._save(self._file)

    def _fill(self, lap: Lap, ended: int) -> None:
        result = self._result
        result._take(lap)
        trace = None if lap.wall is None else self._trace  # work that we could not wait for has no times
        records, gap = self._drain(trace, None if lap.reason == NO_CUDA else ended)
        own_spans = trace.own_spans if trace else []
        moves = self._log.moves(ended)
        run = result._run = attribute(
            records or _NOTHING, moves, own_spans, binding.functions() if trace else {}
        )
        result.lines = profile_tables.lines_frame(run, traced=records is not None)
        result.kernels = profile_tables.kernels_frame(run, hardware)
        if self._log.full:
            self._warn(f"Lines were followed for the first {MOST_MOVES:,} steps; later work has no line.")
        if records is not None:
            result.busy = spans.covered(run.work)
            span = lap.elapsed or lap.wall or lap.host
            if run.overhead > _NOTICEABLE * span:
                taken = duration(run.overhead)
                self._warn(f"Other magics took {taken} of this run; profile it alone for a verdict.")
            elif not gap:
                result.verdict = judge(run, span)
        self._request.complete(result, np.unique(run.work["device"]).tolist())

    def _drain(self, trace: Trace | None, waited_after: int | None) -> tuple[Records | None, bool]:
        """The records, unless there are none to trust, and whether they have a gap."""
        if trace is None:
            return None, False
        records = spans.finished(trace.drain())
        gap = spans.why_incomplete(records, trace.full, waited_after=waited_after)
        if gap and not len(records.work):
            self._warn(f"Not profiled on the GPU. {gap}")
            return None, True
        if gap:
            self._warn(f"{gap} These figures leave work out.")
        return records, bool(gap)

    def _save(self, file: os.PathLike[str]) -> None:
        try:
            self._result._notes.append(
                Note(f"Saved `{self._result.save(file)}`; open it at ui.perfetto.dev.")
            )
        except (OSError, ValueError) as error:
            self._warn(f"The trace was not saved: {error}")

    def _warn(self, words: str) -> None:
        self._result._notes.append(Note(words, "warning"))
