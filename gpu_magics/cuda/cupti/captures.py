"""Sees every graph capture begin and end, on any stream and from any library."""

from gpu_magics.cuda.cupti.callbacks import ApiCall, Callbacks


def capture_callbacks(streams: set[int]) -> Callbacks:
    """Return callbacks for a Trace, which keep the streams that are capturing in `streams`."""

    # The first parameter of each of these calls is its stream.
    def on_begin(call: ApiCall) -> None:
        if call.exiting and not call.result[0]:
            streams.add(call.parameters[0])

    def on_end(call: ApiCall) -> None:
        if call.exiting:
            streams.discard(call.parameters[0])

    return {r"cu(da)?StreamBeginCapture(ToGraph)?": on_begin, r"cu(da)?StreamEndCapture": on_end}
