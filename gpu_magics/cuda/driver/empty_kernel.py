"""A kernel that does nothing. The driver compiles it, so it needs no array library."""

from functools import cache

from gpu_magics.cuda.driver import waits
from gpu_magics.cuda.driver.calls import call
from gpu_magics.cuda.driver.contexts import Context

NAME = "gpu_magics_empty"
_PTX = f".version 6.0\n.target sm_52\n.address_size 64\n.visible .entry {NAME}() {{ ret; }}\n\0".encode()


def launch(context: Context) -> None:
    with context:
        kernel = _kernel(int(call("cuCtxGetId", context.handle)))
        call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, waits.legacy_stream(), 0, 0)


@cache
def _kernel(context_id: int) -> object:
    """Load it in the current context. After a device reset, the context has a new id."""
    return call("cuModuleGetFunction", call("cuModuleLoadData", _PTX), NAME.encode())
