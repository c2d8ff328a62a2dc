"""Waiting for a context. Go through `libraries.gate`, which keeps these calls out of a graph capture."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from gpu_magics.cuda.driver.calls import NOT_READY, api, call, version
from gpu_magics.cuda.driver.contexts import Context
from gpu_magics.cuda.error import error_for
from gpu_magics.host import interrupts

_SPIN_SECONDS = 0.02  # sleeping sooner would show in the wall time of short work
_NO_CURRENT_CONTEXT = 201
_CAPTURE_ELSEWHERE = 906  # the legacy stream's answer while a blocking stream is capturing


@cache
def legacy_stream() -> Any:
    """The bindings would make this anew from a number, in each call."""
    return api().CUstream(1)


def has_context_events() -> bool:
    """Whether one event can cover every stream of a context."""
    return version() >= 12050


def stream_is_capturing(stream: int) -> bool:
    """Stream 0 answers for every blocking stream of the current context. Asking disturbs no capture."""
    status, capture = api().cuStreamIsCapturing(stream or legacy_stream())
    return bool(status == _CAPTURE_ELSEWHERE or (not status and capture))


def default_stream_is_idle() -> bool:
    """Never ask during a capture."""
    return not api().cuStreamQuery(legacy_stream())[0]


def wait_for_event(event: Any) -> None:
    """Poll, because Ctrl-C cannot reach a blocking call."""
    query = api().cuEventQuery
    began = time.perf_counter()
    while (status := query(event)[0]) == NOT_READY:
        if (waited := time.perf_counter() - began) > _SPIN_SECONDS:
            interrupts.deliver()
            time.sleep(min(waited / 1000, 0.005))
    if status:
        raise error_for(int(status), "driver", call="cuEventQuery")


def synchronize(context: Context) -> None:
    """The cheapest wait, which cannot be interrupted."""
    with context:
        call("cuCtxSynchronize")


def synchronize_only(context: Context) -> None:
    """The same for a process's only context, which is then the current one unless none is."""
    status = api().cuCtxSynchronize()[0]
    if status == _NO_CURRENT_CONTEXT:
        synchronize(context)
    elif status:
        raise error_for(int(status), "driver", call="cuCtxSynchronize")


def wait_for_context(context: Context) -> None:
    """Wait, interruptibly, for every stream of `context`. Raises the CudaError that its work ended in."""
    if not has_context_events():
        waiter = ThreadPoolExecutor(1, "gpu_magics-wait")
        finished = waiter.submit(synchronize, context)
        waiter.shutdown(wait=False)
        interrupts.lifted(finished.result)
        return
    with context:
        event = call("cuEventCreate", api().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            call("cuCtxRecordEvent", context.handle, event)
            wait_for_event(event)
        finally:
            api().cuEventDestroy(event)
        call("cuCtxSynchronize")  # now at once; it also flushes the kernels' printf and assert text


def poll_until_idle(contexts: Sequence[Context]) -> None:
    """Wait for every stream of these contexts, in a way that Ctrl-C can end."""
    for context in contexts:
        wait_for_context(context)


def block_until_idle(contexts: Sequence[Context]) -> None:
    """Wait for every stream of these contexts in the cheapest way, which Ctrl-C cannot end."""
    for context in contexts:
        (synchronize_only if len(contexts) == 1 else synchronize)(context)


def known_fault(context: Context) -> int:
    """The status of a fault that has surfaced in `context`, or 0. Neither waits nor disturbs a capture."""
    with context:
        status = int(api().cuStreamIsCapturing(legacy_stream())[0])
    return 0 if status == _CAPTURE_ELSEWHERE else status
