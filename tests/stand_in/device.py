"""One GPU and its primary context. Times are nanoseconds on the host's clock."""

import itertools
import time
from dataclasses import dataclass

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONFIGURATION, NO_CONTEXT, NOT_READY = 1, 2, 9, 201, 600
INVALID_HANDLE, ILLEGAL_ADDRESS, DEVICE_ASSERT = 400, 700, 710
NOT_DURING_CAPTURE, CAPTURE_RUINED, CAPTURE_ELSEWHERE = 900, 901, 906
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
CONTEXT_BYTES = 512 * 2**20

_stream_handles = itertools.count(100)
_addresses = itertools.count(2**44, 2**38)


class Failure(Exception):
    """Ends a CUDA call with this status."""

    def __init__(self, status):
        self.status = status


def sleep_until(moment):
    while (remaining := moment - time.time_ns()) > 0:
        time.sleep(remaining / 1e9)


@dataclass(eq=False)
class Stream:
    """A `blocking` stream takes turns with the legacy stream. Any other runs beside it."""

    device: "Device"
    handle: int
    blocking: bool
    idle_at: int = 0
    fault: int = 0  # the status that its queued work ends in
    capturing: bool = False
    capture_ruined: bool = False


@dataclass
class Work:
    kind: str  # "kernel", "copy" or "memset"
    stream: Stream
    start: int
    end: int
    correlation: int  # that of the call that queued it
    doomed: bool  # it faults, or was queued after work that does
    name: str = ""
    grid: tuple = (1, 1, 1)
    block: tuple = (64, 1, 1)
    bytes: int = 0
    build: int = 0  # tells apart kernels of one name
    spills: int = 0
    carveout: int = -1
    in_graph: bool = False
    serial: bool = False  # CUPTI records it in its serial way

    @property
    def finished(self):
        return not self.doomed and self.end <= time.time_ns()


class Device:
    def __init__(self, machine, number, card):
        self.number, self.card = number, card
        self.context = 1000 + number  # the handle
        self.active = False  # whether the context exists
        self.streams = {each: Stream(self, each, True) for each in (LEGACY_STREAM, PER_THREAD_STREAM)}
        self.allocations = {}  # sizes, by address
        self.work = []  # all that was ever queued
        self.fault = 0  # once a wait has found it, every call in the context fails with it
        self._machine = machine

    # Streams

    def new_stream(self, *, blocking):
        stream = Stream(self, next(_stream_handles), blocking)
        self.streams[stream.handle] = stream
        return stream

    def stream(self, handle):
        if (stream := self.streams.get(int(handle) or LEGACY_STREAM)) is None:
            raise Failure(INVALID_HANDLE)
        return stream

    def ordered_with(self, stream):
        """The streams whose earlier work must finish before new work on `stream` starts. None means all."""
        if stream is None:
            return list(self.streams.values())
        if stream.handle == LEGACY_STREAM:
            return [each for each in self.streams.values() if each.blocking]
        return [stream, self.streams[LEGACY_STREAM]] if stream.blocking else [stream]

    def idle_at(self, stream=None):
        """When new work on `stream` could start. Without one, when the whole device is idle."""
        return max(time.time_ns(), *(each.idle_at for each in self.ordered_with(stream)))

    @property
    def busy(self):
        return self.idle_at() > time.time_ns()

    def queue(self, kind, seconds, stream, *, correlation=0, fault=0, traced_slower_by=0, **details):
        self.require_healthy()
        if kind == "kernel":
            seconds += self._machine.cupti.added_to_a_kernel(traced_slower_by)
        if stream.capturing:
            return  # it goes into the graph, and does not run
        self.forbid_capture(stream)
        start = self.idle_at(stream)
        stream.idle_at = end = start + round(seconds * 1e9)
        stream.fault = self.coming_fault(stream) or fault
        work = Work(kind, stream, start, end, correlation, bool(self.coming_fault()), **details)
        self.work.append(work)
        self._machine.cupti.record_work(work)

    # Waits and faults

    def synchronize(self, stream=None):
        self.require_healthy()
        self.forbid_capture(stream)
        sleep_until(self.idle_at(stream))
        self.query(0, self.coming_fault(stream))

    def coming_fault(self, stream=None):
        return max(each.fault for each in self.ordered_with(stream))

    def query(self, moment, fault):
        """Fail with NOT_READY until `moment`, and then with `fault`, if there is one.

        A fault shows only here. So it stays hidden until someone waits for the very stream that it is on.
        """
        self.require_healthy()
        if time.time_ns() < moment:
            raise Failure(NOT_READY)
        self.fault = fault
        self.require_healthy()

    def require_healthy(self):
        if self.fault:
            raise Failure(self.fault)

    def forbid_capture(self, stream=None):
        """Fail, and ruin each capture that `stream` depends on. Without a stream, ruin them all."""
        if capturing := [each for each in self.ordered_with(stream) if each.capturing]:
            for each in capturing:
                each.capture_ruined = True
            raise Failure(NOT_DURING_CAPTURE)

    # Memory

    @property
    def used(self):
        """Bytes that this process holds."""
        return (CONTEXT_BYTES + self._machine.cupti.device_bytes) * self.active + sum(
            self.allocations.copy().values()
        )

    def allocate(self, size):
        self.require_healthy()
        self.forbid_capture()
        if self.used + size > self.card.total:
            raise Failure(OUT_OF_MEMORY)
        self.allocations[address := next(_addresses)] = size
        self._machine.cupti.record_block(self.number, address, size)
        return address

    def free(self, address):
        if address not in self.allocations:
            raise Failure(INVALID_VALUE)
        try:
            self.synchronize()
        finally:
            self._machine.cupti.record_block(self.number, address, -self.allocations.pop(address))
