"""The defaults that `%config GpuMagics` shows and changes."""

from traitlets import Bool, Float
from traitlets.config import Configurable


class GpuMagics(Configurable):
    out_of_memory_panel = Bool(True, help="Explain an out-of-memory error below it.").tag(config=True)
    fatal_error_panel = Bool(True, help="Say what can be saved after a fatal CUDA error.").tag(config=True)
    live_interval = Float(0.2, min=0.01, max=60, help="Seconds between live samples.").tag(config=True)
    bench_budget = Float(2.0, min=0.01, help="Seconds after which --bench stops repeating.").tag(config=True)
    sanitize_timeout = Float(300.0, min=1, help="Time limit of --sanitize, in seconds.").tag(config=True)
