"""Runs a block once, while tracing the GPU and logging which scope is running."""

import os
import time
from contextlib import ExitStack, closing, suppress

import numpy as np

from gpu_magics.cuda import presence
from gpu_magics.cuda.cupti import binding
from gpu_magics.cuda.cupti.records import Records
from gpu_magics.cuda.cupti.trace import Trace, own_work
from gpu_magics.cuda.driver import empty_kernel
from gpu_magics.cuda.error import CudaError
from gpu_magics.errors import Unavailable
from gpu_magics.scopes.follow import follow_scopes
from gpu_magics.scopes.scope_log import MOST_MOVES, Moves, ScopeLog
from gpu_magics.timing.gpu_conditions import sharing_warnings
from gpu_magics.timing.measure.stopwatch import NO_CUDA, Lap, Stopwatch
from gpu_magics.timing.options import Amount, Baseline, Params, check_options
from gpu_magics.timing.profile.by_line import attribute_to_lines, running_magic_calls
from gpu_magics.timing.profile.chrome_trace import writable_path
from gpu_magics.timing.profile.profile_result import Profile as Profile
from gpu_magics.timing.profile.profile_result import RunFacts
from gpu_magics.timing.trace_records import failed_launch, read_records


class profile:
    """Trace one run of a block, for any library, and give each kernel, copy and sync to its line.

        with profile() as p: ...

    It waits for the GPU before and after the block, and never inside it. If tracing is not possible, the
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
        self._options = check_options(name, params, baseline, bytes, flops)
        self._file = None if save is None else writable_path(save)

    def __enter__(self) -> Profile:
        self._result = Profile(self._options.name, self._options.params)
        self._trace: Trace | None = None
        self._warnings: list[str] = []
        self._magic_calls = running_magic_calls()
        with ExitStack() as stack:
            self._stopwatch = stack.enter_context(closing(Stopwatch()))
            self._stopwatch.prepare()
            try:
                if not self._stopwatch.blocked:
                    self._trace = stack.enter_context(Trace())
            except Unavailable as refusal:
                if not presence.why_no_cuda("Tracing"):  # otherwise the lap gives the reason
                    self._warnings.append(f"Not profiled on the GPU. {refusal}")
            if self._trace:
                self._launch_empty_kernels()
            self._stopwatch.prepare()  # again, because the first calls in a trace are slow
            self._now = self._trace.now if self._trace else time.perf_counter_ns
            self._log = ScopeLog(self._now)
            self._follower = stack.enter_context(follow_scopes("line", self._log.on_move))
            self._stack = stack.pop_all()
        self._began = self._now()
        self._log.clear()
        if self._follower.first:
            self._log.on_move(self._follower.first)
        self._stopwatch.start()
        return self._result

    def __exit__(self, error_type: type[BaseException] | None, *exception: object) -> None:
        with self._stack:
            if error_type is not None:
                return
            ended, lap = self._now(), self._stopwatch.stop()
            if stopped := self._follower.why_stopped():
                self._warnings.append(f"{stopped} The last line that was seen also has all later work.")
        self._finish(lap, ended, followed=not stopped)

    def _launch_empty_kernels(self) -> None:
        """A trace's first launch is slow. Its record also shows the local memory that every kernel gets."""
        with own_work(), suppress(CudaError):  # on a full device, for example
            for context in self._stopwatch.contexts:
                empty_kernel.launch(context)

    def _finish(self, lap: Lap, ended: int, *, followed: bool) -> None:
        trace = None if lap.wall is None else self._trace  # work that we could not wait for has no times
        records, why_incomplete = Records(), ""
        if trace:
            records, why_incomplete = read_records(trace, None if lap.reason == NO_CUDA else ended)
        if why_incomplete and not len(records.work[records.work["start"] >= self._began]):
            trace, records = None, Records()
            self._warnings.append(f"Not profiled on the GPU. {why_incomplete}")
        elif why_incomplete:
            self._warnings.append(f"{why_incomplete} These figures leave work out.")
        if self._log.full:
            self._warnings.append(f"Stopped following at {MOST_MOVES:,} lines; later work has no line.")
        own_spans, functions = (trace.own_spans, binding.functions()) if trace else ([], {})
        run = attribute_to_lines(records, self._moves(ended), own_spans, functions)
        devices = np.unique(run.work["device"]).tolist() or [each.device for each in self._stopwatch.contexts]
        empty = [index for index, name in enumerate(records.names) if name == empty_kernel.NAME]
        facts = RunFacts(
            traced=bool(trace),
            complete=followed and not why_incomplete,
            warnings=[*self._warnings, *sharing_warnings(devices)],
            line_count=len(self._log),
            empty_local_totals=dict(
                records.work[np.isin(records.work["name"], empty)][["device", "local_total"]].tolist()
            ),
            failed_launch=failed_launch(records.calls[records.calls["start"] >= run.began]),
        )
        self._result._fill_from_run(self._options, lap, run, facts, self._file)

    def _moves(self, ended: int) -> Moves:
        """Return the moves up to the end of the block, without those to the line that called our magic.

        A cell goes back to that line when it awaits. The time of the await belongs to the cell's own line.
        """
        times, where, scopes = self._log.moves(until=ended)
        skipped = [scope is not None and scope.name in self._magic_calls for scope in scopes]
        kept = ~np.array(skipped)[where]
        scopes = [None if skip else scope for scope, skip in zip(scopes, skipped, strict=True)]
        return Moves(np.r_[times[kept], ended], np.r_[where[kept], np.int32(0)], scopes)
