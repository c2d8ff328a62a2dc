"""Copies that are queued on the user's stream. Each needs a current context."""

from typing import Any

from gpu_magics.cuda.driver import waits
from gpu_magics.cuda.driver.calls import NOT_READY, api, call

_in_flight: dict[Any, object] = {}  # the event after each copy, and the owners of its two ends


def copy_now(target: int, source: int, nbytes: int) -> None:
    call("cuMemcpy", target, source, nbytes)
    call("cuStreamSynchronize", 0)  # cuMemcpy may return while the bytes are still on their way to a device


def queue_copy(target: int, source: int, nbytes: int, stream: int, owners: object) -> None:
    """Queue a copy, and keep `owners` alive until it ends, so that no pool gives their memory away."""
    call("cuMemcpyAsync", target, source, nbytes, stream)
    if not waits.stream_is_capturing(stream):
        event = call("cuEventCreate", api().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        call("cuEventRecord", event, stream)
        _in_flight[event] = owners


def forget_finished_copies() -> None:
    """Let go of the finished copies' owners. Never call it during a graph capture, which it would ruin."""
    for event in list(_in_flight):
        if api().cuEventQuery(event)[0] != NOT_READY and _in_flight.pop(event, None) is not None:
            api().cuEventDestroy(event)
