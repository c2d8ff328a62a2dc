"""Flushes the L2 cache, by writing to a buffer that is larger than the cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from gpu_magics.cuda.driver.calls import api, call
from gpu_magics.cuda.driver.contexts import Context
from gpu_magics.cuda.hardware import hardware

_CACHE_SIZES = 2  # the cache does not always evict its oldest line, so its own size is not enough


@contextmanager
def l2_flusher(contexts: Sequence[Context]) -> Iterator[Callable[[], None]]:
    """Give a function that queues a flush on each device. Its buffers are in no library's pool."""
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
