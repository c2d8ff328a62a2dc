"""Copies between the host and a device. Each needs a current context."""

from typing import Any

from gpu_magics.cuda.driver import waits
from gpu_magics.cuda.driver.calls import NOT_READY, OUT_OF_MEMORY, api, call
from gpu_magics.cuda.error import CudaError

MAX_PITCH = 2**31 - 1
_PORTABLE = 1  # pinned for every context
_PER_THREAD_STREAM = 2  # the driver owns it, so it cannot go stale with a context
_in_flight: dict[Any, object] = {}  # the event after each queued copy, and the owners of its two ends


def pin(address: int, nbytes: int) -> bool:
    """Page-lock host memory until its context ends. Copies into it are right either way, only slower."""
    return not api().cuMemHostRegister(address, nbytes, _PORTABLE)[0]


def copy_rows(target: int, source: int, width: int, height: int, pitch: int) -> None:
    """Pack `height` rows of `width` bytes, which start `pitch` bytes apart, at `target`, and wait."""
    try:
        _copy_rows(target, source, width, height, pitch, _PER_THREAD_STREAM)
    except CudaError as error:
        if error.code != OUT_OF_MEMORY:
            raise
        # A thread's first use of its stream takes device memory. The legacy stream already has its own.
        _copy_rows(target, source, width, height, pitch, waits.legacy_stream())


def _copy_rows(target: int, source: int, width: int, height: int, pitch: int, stream: object) -> None:
    if height == 1:
        call("cuMemcpyAsync", target, source, width, stream)
    else:
        rows = api().CUDA_MEMCPY2D()
        rows.srcMemoryType = api().CUmemorytype.CU_MEMORYTYPE_UNIFIED
        rows.dstMemoryType = api().CUmemorytype.CU_MEMORYTYPE_HOST
        rows.srcDevice, rows.srcPitch = source, pitch
        rows.dstHost, rows.dstPitch = target, width
        rows.WidthInBytes, rows.Height = width, height
        call("cuMemcpy2DAsync", rows, stream)
    call("cuStreamSynchronize", stream)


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
