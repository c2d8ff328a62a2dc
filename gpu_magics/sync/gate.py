"""The one gate for our syncs. During a CUDA graph capture a sync fails, and ruins the user's capture."""

import sys
from collections.abc import Sequence
from functools import lru_cache

from gpu_magics import libraries
from gpu_magics.cuda.driver import waits
from gpu_magics.cuda.driver.contexts import Context, is_current, only_context
from gpu_magics.libraries.base import Library
from gpu_magics.sync.named_streams import named_streams


def capturing(contexts: Sequence[Context]) -> bool:
    """Whether a stream that we can see is capturing: a blocking one, a library's current one, a named one."""
    for context in contexts:
        if is_current(context):
            found = _capturing_here(context)
        else:
            with context:
                found = _capturing_here(context)
        if found:
            return True
    return False


def _capturing_here(context: Context) -> bool:
    streams = {0, *named_streams()}
    for library in with_streams(len(sys.modules)):
        streams.update(library.current_streams(context))
    return any(map(waits.stream_is_capturing, streams))


@lru_cache(1)
def with_streams(module_count: int) -> list[Library]:
    """The imported libraries that have a current stream."""
    return [
        each for each in libraries.imported() if type(each).current_streams is not Library.current_streams
    ]


def wait_for(contexts: Sequence[Context]) -> bool:
    """Wait, interruptibly, for all queued work. During a capture, return False and do nothing."""
    if capturing(contexts):
        return False
    for context in contexts:
        waits.wait_for_context(context)
    return True


def wait_if_idle() -> bool:
    """A blocking wait, in the usual case and if the default stream has no work. False if it did not wait."""
    context = only_context()
    if context is None or _capturing_here(context) or not waits.default_stream_is_idle():
        return False
    waits.synchronize_only(context)
    return True


def wait_again(contexts: Sequence[Context], open_captures: set[int]) -> bool:
    """The cheapest wait, for a caller who has passed `wait_for` and has watched for captures ever since."""
    if open_captures:
        return False
    wait = waits.synchronize_only if len(contexts) == 1 else waits.synchronize
    for context in contexts:
        wait(context)
    return True
