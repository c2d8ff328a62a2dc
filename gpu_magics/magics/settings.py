"""The defaults that `%config GpuMagics` shows and changes."""

from traitlets import Bool, Float
from traitlets.config import Configurable


class GpuMagics(Configurable):
    out_of_memory_panel = Bool(True, help="Explain a GPU out-of-memory error under its traceback.").tag(
        config=True
    )
    fatal_error_panel = Bool(True, help="Say once, after a fatal CUDA error, what can be saved.").tag(
        config=True
    )
    live_interval = Float(0.2, min=0.02, help="Seconds between the samples of %gpumem --live.").tag(
        config=True
    )
    bench_budget = Float(2.0, min=0.01, help="Seconds after which --bench stops repeating.").tag(config=True)
    sanitize_timeout = Float(300.0, min=1, help="Seconds after which --sanitize ends its child.").tag(
        config=True
    )
