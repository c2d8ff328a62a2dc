"""A trace of the GPU's work and the calls behind it. Traces nest and overlap, and share one attachment."""

import threading
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack, contextmanager
from typing import Self

from gpu_magics.cuda.cupti import binding
from gpu_magics.cuda.cupti.attachment import Attachment
from gpu_magics.cuda.cupti.callbacks import ApiCall, Callbacks, functions_named
from gpu_magics.cuda.cupti.records import CALL, WORK, WORK_AND_CALLS, Records, Rows, joined
from gpu_magics.errors import Unavailable
from gpu_magics.host import interrupts

MOST_EVENTS = 2_000_000  # kernels and copies that one trace holds between drains
_CALLS_PER_EVENT = 4

_open: list["Trace"] = []
_opening = threading.RLock()


class Trace:
    """Records while its block runs. It starts no CUDA and does not wait for the GPU.

    `kinds` are CUPTI's kinds of record. Of the CUDA calls it records those that launch, copy or wait, or with
    `all_calls` every one. It may also get records that another open trace asked for, and those of work that
    was queued just before it opened. Entering raises Unavailable where there can be no trace.
    """

    attachment: Attachment
    now: Callable[[], int]  # nanoseconds, on the clock of the records

    def __init__(
        self, kinds: Set[int] = WORK_AND_CALLS, callbacks: Callbacks | None = None, *, all_calls: bool = False
    ) -> None:
        self.own_spans: list[int] = []  # the starts and ends, in turn, of `own_work`
        self.full = False  # it reached MOST_EVENTS, and took no more
        self._kinds, self._callbacks, self._all_calls = kinds, callbacks or {}, all_calls
        self._parts: list[tuple[Rows, Rows, int]] = []
        self._events = self._calls = 0

    def __enter__(self) -> Self:
        if reason := binding.why_no_trace():
            raise Unavailable(reason)
        with _opening, ExitStack() as undo:
            with interrupts.deferred():
                self.attachment = _open[0].attachment if _open else Attachment(_deliver, _on_call)
                _open.append(self)
                undo.push(self)
                if len(_open) == 1:
                    self.attachment.attach()
                else:
                    self.attachment.flush(force=False)
                    self._take_parts()
                self._choose()
                self.now = binding.fastest_clock()
            undo.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with _opening, interrupts.deferred():
            try:
                if len(_open) == 1:
                    self.attachment.detach()
                else:
                    self.attachment.flush(force=False)
            finally:
                _open.remove(self)
            if _open:
                self._choose()

    def _choose(self) -> None:
        """Ask CUPTI for all that the open traces want."""
        self.attachment.choose(
            {kind for trace in _open for kind in trace._kinds},
            {key for trace in _open for pattern in trace._callbacks for key in functions_named(pattern)},
            all_calls=any(trace._all_calls for trace in _open),
        )

    @property
    def shared(self) -> bool:
        """Say whether another trace is open too."""
        return len(_open) > 1

    def drain(self, *, force: bool = False) -> Records:
        """Return the records since the last drain. This also works after the trace has closed.

        Wait for the GPU first: CUPTI keeps a buffer until all of its work has finished. After a fatal error,
        `force` takes it anyway, and every open trace loses the times of the unfinished work.
        """
        if self in _open:
            self.attachment.flush(force=force)
        parts = self._take_parts()
        work, calls = joined([part[0] for part in parts], WORK), joined([part[1] for part in parts], CALL)
        return Records(work, calls, self.attachment.decoder.names, sum(part[2] for part in parts))

    def _take_parts(self) -> list[tuple[Rows, Rows, int]]:
        parts, self._parts, self._events, self._calls = self._parts, [], 0, 0
        return parts

    def _receive(self, work: Rows, calls: Rows, dropped: int) -> None:
        self.full |= self._events >= MOST_EVENTS or self._calls >= MOST_EVENTS * _CALLS_PER_EVENT
        if not self.full:
            self._parts.append((work, calls, dropped))
            self._events += len(work)
            self._calls += len(calls)


def _deliver(work: Rows, calls: Rows, dropped: int) -> None:
    for trace in list(_open):
        trace._receive(work, calls, dropped)


def _on_call(function: int, call: ApiCall) -> None:
    for trace in list(_open):
        for pattern, callback in trace._callbacks.items():
            if function in functions_named(pattern):
                callback(call)


def is_open() -> bool:
    return bool(_open)


@contextmanager
def own_work() -> Iterator[None]:
    """Mark the waits and kernels inside as ours, so that a profile does not charge them to the user."""
    traces = [trace for trace in _open if len(trace.own_spans) % 2 == 0]  # not those already in one
    for trace in traces:
        trace.own_spans.append(trace.now())
    try:
        yield
    finally:
        for trace in traces:
            trace.own_spans.append(trace.now())
