"""The one gate for our syncs. During a CUDA graph capture a sync fails, and ruins the user's capture."""

import sys
from collections.abc import Sequence
from typing import Any

from gpu_magics import libraries
from gpu_magics.cuda.driver import waits
from gpu_magics.cuda.driver.contexts import Context
from gpu_magics.libraries.base import Library
from gpu_magics.libraries.named_streams import named_streams


def capturing(contexts: Sequence[Context]) -> bool:
    """Whether a stream that we can see is capturing: a blocking one, a library's current one, a named one."""
    return bool(contexts) and _any_capturing(contexts, named_streams(), libraries.imported())


class CaptureWatch:
    """`capturing` for a caller whose microseconds count: it searches ahead, and again only if it must."""

    def __init__(self, contexts: Sequence[Context]) -> None:
        self._contexts, self._libraries = contexts, libraries.imported()
        self._named = named_streams() if contexts else []  # held, so that their handles stay valid
        self._census = _census()

    def capturing(self) -> bool:
        if _census() != self._census:
            return capturing(self._contexts)
        return _any_capturing(self._contexts, self._named, self._libraries)


def _census() -> tuple[int, int]:
    """Changes with an import, and with a new CuPy stream: each instance holds a reference to its class."""
    return len(sys.modules), sys.getrefcount(getattr(sys.modules.get("cupy.cuda.stream"), "Stream", _census))


def _any_capturing(contexts: Sequence[Context], named: Sequence[Any], imported: Sequence[Library]) -> bool:
    for context in contexts:
        with context:
            streams = {0, *[stream.ptr for stream in named]}
            for library in imported:
                streams.update(library.current_streams(context))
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


def wait_again(contexts: Sequence[Context], open_captures: set[int]) -> bool:
    """The cheapest wait, for a caller who has passed `wait_for` and has watched for captures ever since."""
    if open_captures:
        return False
    for context in contexts:
        waits.synchronize(context)
    return True
