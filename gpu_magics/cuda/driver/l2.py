"""Emptying the L2 cache of whatever it holds, by writing over a buffer larger than it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from gpu_magics.cuda.driver.calls import api, call
from gpu_magics.cuda.driver.contexts import Context
from gpu_magics.cuda.hardware import hardware

_CACHE_SIZES = 2  # lines are not replaced strictly by age, so one cache's worth leaves some behind


@contextmanager
def l2_flusher(contexts: Sequence[Context]) -> Iterator[Callable[[], None]]:
    """Gives the function that queues a flush on each device. The buffers bypass every library's pool."""
    buffers: list[tuple[Context, object, int]] = []

    def flush() -> None:
        for context, address, size in buffers:
            with context:
                call("cuMemsetD8Async", address, 0, size, 0)

    with ExitStack() as stack:
        for context in contexts:
            size = _CACHE_SIZES * hardware(context.device).l2_size
            with context:
                address = call("cuMemAlloc", size)
            stack.callback(api().cuMemFree, address)
            buffers.append((context, address, size))
        yield flush
