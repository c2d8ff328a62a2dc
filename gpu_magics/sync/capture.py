"""The one check for a CUDA graph capture. A wait during a capture fails, and ruins the user's capture."""

from collections.abc import Sequence

from gpu_magics import libraries
from gpu_magics.cuda.driver.contexts import Context, contexts_in_use, is_current
from gpu_magics.cuda.driver.waits import stream_is_capturing
from gpu_magics.sync.named_streams import named_streams


def is_capturing(contexts: Sequence[Context] | None = None) -> bool:
    """Say whether a stream is capturing, in these contexts or in all that are in use.

    CUDA cannot answer for a whole context. So this asks the streams that we can find: the blocking ones,
    each library's current stream, and the streams in the user's variables.
    """
    for context in contexts_in_use() if contexts is None else contexts:
        if is_current(context):
            found = _is_capturing_in(context)
        else:
            with context:
                found = _is_capturing_in(context)
        if found:
            return True
    return False


def _is_capturing_in(context: Context) -> bool:
    streams = {0, *named_streams()}
    for library in libraries.imported():
        streams.update(library.current_streams(context))
    return any(map(stream_is_capturing, streams))
