"""The one gate for our syncs. During a CUDA graph capture a sync fails, and ruins the user's capture."""

from collections.abc import Sequence

from gpu_magics import libraries
from gpu_magics.cuda.driver import waits
from gpu_magics.cuda.driver.contexts import Context


def capturing(contexts: Sequence[Context]) -> bool:
    """Whether a blocking stream, or a library's current stream, is capturing in one of `contexts`."""
    for context in contexts:
        with context:
            streams = {0}.union(*(library.current_streams(context) for library in libraries.imported()))
            if any(map(waits.stream_is_capturing, streams)):
                return True
    return False


def wait_for(contexts: Sequence[Context]) -> bool:
    """Wait, interruptibly, for all queued work. During a capture, return False and do nothing."""
    if capturing(contexts):
        return False
    for context in contexts:
        waits.wait_for_context(context)
    return True
