"""A trace of the GPU's work and the calls behind it. Traces nest and overlap, and share one attachment."""

import threading
import time
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Self

from gpu_magics.cuda.cupti import binding, other_profilers, recorded_calls
from gpu_magics.cuda.cupti.attachment import Attachment
from gpu_magics.cuda.cupti.callbacks import ApiCall, Callbacks, functions_named
from gpu_magics.cuda.cupti.records import DRIVER_CALL, KERNEL, SERIAL_KERNEL, WORK_AND_CALLS, Records, merged
from gpu_magics.errors import Unavailable
from gpu_magics.host import interrupts
from gpu_magics.host.forks import fork_safe, in_each_child
from gpu_magics.host.intercept import intercepted

MOST_EVENTS = 2_000_000  # kernels and copies that one trace holds between drains
_CALLS_PER_EVENT = 4

_open: list["Trace"] = []
_opening = fork_safe(threading.RLock())
_while_open = ExitStack()
in_each_child(lambda: _open.clear())


class Trace:
    """Records while its block runs. It starts no CUDA and does not wait for the GPU.

    `kinds` are CUPTI's kinds of record. Of the CUDA calls it records those that launch, copy, wait or can be
    slow, or with `all_calls` all but the common queries. It may also get records that another open trace
    asked for, and those of work that was queued just before it opened. Entering raises Unavailable where
    there can be no trace.
    """

    attachment: Attachment

    def __init__(
        self, kinds: Set[int] = WORK_AND_CALLS, callbacks: Callbacks | None = None, *, all_calls: bool = False
    ) -> None:
        self.now: Callable[[], int] = time.time_ns  # once it is open, on the clock of the records
        self.own_spans: list[int] = []  # the starts and ends, in turn, of `own_work`
        self.full = False  # it reached MOST_EVENTS, and took no more
        self.why_ended = ""  # a sentence, if it closed before the end of its block
        self._kinds, self._callbacks, self._all_calls = kinds, callbacks or {}, all_calls
        self._parts: list[Records] = []
        self._events = self._calls = 0

    def __enter__(self) -> Self:
        if reason := binding.why_no_trace():
            raise Unavailable(reason)
        with ExitStack() as stack:
            stack.enter_context(interrupts.handled())
            with _opening, interrupts.deferred():
                self.attachment = _open[0].attachment if _open else Attachment(_deliver, _on_call)
                _open.append(self)
                stack.callback(self._close)
                if len(_open) == 1:
                    self.attachment.attach()
                    watch_for_profilers()
                else:
                    self.attachment.flush(force=False)
                    self._take_parts()
                self._choose()
                self.now = binding.fastest_clock()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _close(self) -> None:
        with _opening, interrupts.deferred():
            if self not in _open:
                return
            try:
                if len(_open) == 1:
                    _while_open.close()
                    self.attachment.detach()
                else:
                    self.attachment.flush(force=False)
            finally:
                _open.remove(self)
            if _open and self.attachment.traced_work and not is_open():
                _attach_again(self.attachment)
            if _open:
                self._choose()

    def record(self, kinds: Set[int]) -> None:
        """Record these kinds from now on, in place of the earlier ones."""
        with _opening, interrupts.deferred():
            self._kinds = kinds
            if self in _open:
                self._choose()

    def _choose(self) -> None:
        """Ask CUPTI for all that the open traces want."""
        kinds = {kind for trace in _open for kind in trace._kinds}
        all_calls = any(trace._all_calls for trace in _open)
        self.attachment.choose(
            kinds - {SERIAL_KERNEL} if KERNEL in kinds else kinds,
            {key for trace in _open for pattern in trace._callbacks for key in functions_named(pattern)},
            recorded_calls.left_out(all_calls=all_calls) if DRIVER_CALL in kinds else set(),
        )

    @property
    def shared(self) -> bool:
        """Say whether another open trace records work too."""
        return any(trace is not self and DRIVER_CALL in trace._kinds for trace in _open)

    def drain(self, *, force: bool = False) -> Records:
        """Return the records since the last drain. This also works after the trace has closed.

        Wait for the GPU first: CUPTI keeps a buffer until all of its work has finished. After a fatal error,
        `force` takes it anyway, and every open trace loses the times of the unfinished work.
        """
        if self in _open:
            self.attachment.flush(force=force)
        return merged(self._take_parts(), self.attachment.decoder.names)

    def _take_parts(self) -> list[Records]:
        parts, self._parts, self._events, self._calls = self._parts, [], 0, 0
        return parts

    def _receive(self, records: Records) -> None:
        if DRIVER_CALL not in self._kinds:
            records = Records(dropped=records.dropped, blocks=records.blocks)
        self.full |= self._events >= MOST_EVENTS or self._calls >= MOST_EVENTS * _CALLS_PER_EVENT
        if not self.full:
            self._parts.append(records)
            self._events += len(records.work) + len(records.blocks) + len(records.markers) // 2
            self._calls += len(records.calls)


def _attach_again(attachment: Attachment) -> None:
    """Only a new attachment makes launches fast again, once the traces of work have closed."""
    attachment.detach()
    try:
        attachment.attach()
    except Unavailable as reason:
        _end_all(str(reason))


def watch_for_profilers() -> None:
    """Make the open traces end when a library's own profiler starts. Call it again after an import."""
    for profiler, start in other_profilers.starting_points().items() if _open else ():
        _while_open.enter_context(intercepted(*start, partial(_give_way, profiler)))


def _give_way(profiler: str, *arguments: object) -> None:
    _end_all(f"{profiler} started, and only one profiler can trace at a time, so ours stopped.")


def _end_all(reason: str) -> None:
    with _opening, interrupts.deferred():
        if not _open:
            return
        try:
            _while_open.close()
            _open[0].attachment.detach()
        finally:
            while _open:
                _open.pop().why_ended = reason


def _deliver(records: Records) -> None:
    for trace in list(_open):
        trace._receive(records)


def _on_call(function: int, call: ApiCall) -> None:
    for trace in list(_open):
        for pattern, callback in trace._callbacks.items():
            if function in functions_named(pattern):
                callback(call)


def is_open() -> bool:
    """Say whether a trace is recording work, which slows launches."""
    return any(DRIVER_CALL in trace._kinds for trace in _open)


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
