"""Repeats code until its time is stable: first without the trace for elapsed time, then with it for busy."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from itertools import count
from time import perf_counter

import numpy as np

from gpu_magics.cuda import presence
from gpu_magics.cuda.cupti import trace as tracing
from gpu_magics.cuda.cupti.attachment import stays_loaded
from gpu_magics.cuda.driver.contexts import contexts_in_use
from gpu_magics.cuda.driver.l2 import l2_flusher
from gpu_magics.display.blocks import Note
from gpu_magics.errors import BadType, BadValue, Unavailable
from gpu_magics.sync import gate
from gpu_magics.timing import spans, uncertainty
from gpu_magics.timing.bench.bench_result import Benchmark as Benchmark
from gpu_magics.timing.bench.silence import silence
from gpu_magics.timing.conditions import Conditions
from gpu_magics.timing.measure.stopwatch import CAPTURING, STARTED_CUDA, Lap, Stopwatch
from gpu_magics.timing.request import Amount, Baseline, Params, Request
from gpu_magics.timing.uncertainty import Samples

_FEWEST_RUNS = 3  # the first, one without the trace, and one with it
_BATCH_SECONDS = 0.03
_FEWEST_BATCHES = 3


def benchmark(
    fn: Callable[[], object],
    *,
    name: str = "",
    params: Params = None,
    runs: int | None = None,
    flush_l2: bool = False,
    setup: Callable[[], object] | None = None,
    bytes: Amount = None,
    flops: Amount = None,
    baseline: Baseline = None,
    budget: float = 2.0,
) -> Benchmark:
    """Call `fn` until its median time is stable, or `budget` seconds have gone, and return a `Benchmark`.

    `runs` fixes the number of calls instead, the first included. Before each call, untimed, `setup` is called
    and with `flush_l2` the L2 cache is emptied. Only the first call's output is shown. `bytes` and `flops`
    are the work of one call, and give throughput. `baseline` is an earlier result, or its name. With a `name`
    or `params`, such as {"n": 1024}, the result is kept for `timings()`.
    """
    _require_function("fn", fn)
    if setup is not None:
        _require_function("setup", setup)
    request = Request(
        name or (getattr(fn, "__name__", "fn") if params else name), params, baseline, bytes, flops
    )
    return Bench(fn, setup, runs, flush_l2, budget).run(request, silence())


def _require_function(what: str, function: object) -> None:
    if not callable(function):
        raise BadType(f"{what} must be a function, such as `lambda: a @ b`, not {type(function).__name__}")
    lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(function) for test in lazy):
        raise BadType(f"{what} must do its work when called, and a coroutine or generator does not")


class Bench:
    """One benchmark. `value` is what the last call returned."""

    def __init__(
        self,
        fn: Callable[[], object],
        setup: Callable[[], object] | None,
        runs: int | None,
        flush_l2: bool,
        budget: float,
    ) -> None:
        if runs is not None and (not isinstance(runs, int | np.integer) or runs < _FEWEST_RUNS):
            raise BadValue(
                f"runs must be a whole number from 3 up (the first, a timed and a traced), not {runs!r}"
            )
        if not (isinstance(budget, int | float | np.number) and budget > 0):
            raise BadValue(f"budget must be a number of seconds above zero, not {budget!r}")
        self.value: object = None
        self._fn, self._setup, self._runs, self._flush_l2, self._budget = fn, setup, runs, flush_l2, budget
        self._flush: Callable[[], None] | None = None
        self._stopwatch, self._conditions = Stopwatch(), Conditions()
        self._result = Benchmark()
        self._laps: list[Lap] = []
        self._busy: list[float] = []
        self._devices: set[int] = set()

    def run(self, request: Request, silenced: AbstractContextManager[object]) -> Benchmark:
        if not presence.why_no_gpu():
            presence.require_cuda("Benchmarking")  # runs that nobody waits for would only pile up on the GPU
        if gate.capturing(contexts_in_use()):
            raise Unavailable(CAPTURING)
        result, last_run = self._result, self._runs or math.inf
        result.name, result.params = request.name, request.params
        slow_launches = stays_loaded()  # now, since elapsed time is taken before our own trace
        with closing(self._stopwatch), ExitStack() as stack:
            first = self._lap()
            result.first_run = first.host if first.wall is None else first.wall
            on_gpu = first.elapsed is not None or first.reason == STARTED_CUDA
            if self._flush_l2 and on_gpu:
                self._flush = stack.enter_context(l2_flusher(contexts_in_use()))
            stack.enter_context(silenced)
            if on_gpu:
                self._repeat("elapsed", self._untraced_batch, self._budget / 2, (last_run + 2) / 2)
                self._trace(last_run)
            if not on_gpu or result.runs < (self._runs or 0):
                self._repeat("elapsed" if on_gpu else "wall", self._untraced_batch, self._budget, last_run)
        self._summarise()
        if slow_launches:
            result._warn_of_slow_launches()
        request.complete(result, sorted(self._devices))
        return result

    def _trace(self, last_run: float) -> None:
        if tracing.is_open():
            self._warn("An outer magic was tracing, which adds to the elapsed time.")
        with ExitStack() as stack:
            try:
                trace = stack.enter_context(tracing.Trace())
            except Unavailable as refusal:
                self._warn(f"Busy time is unknown. {refusal}")
                return
            try:
                self._repeat("busy", partial(self._traced_batch, trace), self._budget / 2, last_run)
            except _Incomplete as gap:
                self._busy.clear()
                self._warn(f"Busy time is unknown. {gap}")

    def _repeat(self, clock: str, batch: Callable[[float], Samples], budget: float, last_run: float) -> None:
        """`batch` makes some runs, and gives the samples so far."""
        deadline = perf_counter() + budget
        for batches in count(1):
            samples = batch(last_run)
            if self._runs is not None:
                if self._result.runs + 1 > last_run:
                    return
            elif batches >= _FEWEST_BATCHES and uncertainty.is_stable(samples, clock):
                return
            elif perf_counter() > deadline:
                if not uncertainty.is_stable(samples, clock):
                    self._result._unsettled.append(clock)
                return

    def _untraced_batch(self, last_run: float) -> Samples:
        self._laps += self._batch(last_run, lambda: None)
        return _warm([lap.elapsed or lap.wall or lap.host for lap in self._laps])

    def _traced_batch(self, trace: tracing.Trace, last_run: float) -> Samples:
        edges: list[int] = []
        runs = len(self._batch(last_run, lambda: edges.append(trace.now())))
        records = spans.finished(trace.drain(force=True))
        if gap := spans.why_incomplete(records, trace.full, waited_after=edges[-2]):
            raise _Incomplete(gap)
        issued, _ = spans.issue_times(records)
        run = spans.span_index(edges, issued)
        measured = (run >= 0) & (spans.span_index(trace.own_spans, issued) < 0)
        work = records.work[measured]
        self._devices.update(np.unique(work["device"]).tolist())
        self._busy += spans.covered_by_group(work, run[measured], runs).tolist()
        return _warm(self._busy)

    def _batch(self, last_run: float, mark: Callable[[], None]) -> list[Lap]:
        deadline = perf_counter() + _BATCH_SECONDS
        laps = [self._lap(mark)]
        while perf_counter() < deadline and self._result.runs + 1 <= last_run:
            laps.append(self._lap(mark))
        self._conditions.look({context.device for context in self._stopwatch.contexts})
        return laps

    def _lap(self, mark: Callable[[], None] = lambda: None) -> Lap:
        """One run. `mark` is called just before it, and once it has finished."""
        stopwatch, fn = self._stopwatch, self._fn
        self.value = None  # the last run's arrays would double the memory that a run needs
        if self._setup:
            self._setup()
        if self._flush:
            stopwatch.settle()
            with tracing.own_work():
                self._flush()
        stopwatch.settle()
        self._result.runs += 1
        mark()
        stopwatch.start()
        try:
            self.value = fn()
        except Exception as error:
            if self._result.runs > 1:
                error.add_note(f"This was run {self._result.runs:,} of a benchmark; the earlier runs worked.")
            raise
        lap = stopwatch.stop()
        mark()
        if lap.error:
            raise lap.error
        if lap.reason == CAPTURING:
            raise Unavailable("the code left a CUDA graph capture open, so it cannot be repeated")
        return lap

    def _summarise(self) -> None:
        result = self._result
        result._take(self._laps[-1])
        clocks = {clock: [getattr(lap, clock) for lap in self._laps] for clock in ("elapsed", "host", "wall")}
        for clock, times in {"busy": self._busy, **clocks}.items():
            if times and None not in times:
                result._samples[clock] = _warm(times)
            setattr(
                result, clock, float(np.median(result._samples[clock])) if clock in result._samples else None
            )
        result._notes += self._conditions.warnings(self._devices)

    def _warn(self, words: str) -> None:
        self._result._notes.append(Note(words, "warning"))


class _Incomplete(Exception):
    """The trace has a gap, so its busy times would read short."""


def _warm(times: Sequence[float]) -> Samples:
    """Without the first fifth, in which caches fill and clocks rise."""
    return np.array(times[len(times) // 5 :])
