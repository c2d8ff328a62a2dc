"""The gate's capture test, for the one moment when its microseconds are counted: before the stop event."""

import sys
from collections.abc import Callable, Sequence
from functools import partial

from gpu_magics.cuda.driver.contexts import Context, is_current
from gpu_magics.cuda.driver.waits import stream_is_capturing
from gpu_magics.sync import gate
from gpu_magics.sync.named_streams import named_streams


def capture_test(contexts: Sequence[Context]) -> Callable[[], bool]:
    """It goes to the gate unless there is one context, it is current, and nothing is new since now."""
    ask_gate = partial(gate.capturing, contexts)
    if len(contexts) != 1:
        return ask_gate
    context, imported, any_named = contexts[0], gate.with_streams(len(sys.modules)), bool(named_streams())
    kind = getattr(sys.modules.get("cupy.cuda.stream"), "Stream", ask_gate)
    modules, streams = len(sys.modules), sys.getrefcount(kind)  # each stream holds a reference to its class

    def capturing() -> bool:
        if len(sys.modules) != modules or sys.getrefcount(kind) != streams or not is_current(context):
            return ask_gate()
        for library in imported:
            for stream in library.current_streams(context):
                if stream and stream_is_capturing(stream):
                    return True
        return stream_is_capturing(0) or (any_named and any(map(stream_is_capturing, named_streams())))

    return capturing
