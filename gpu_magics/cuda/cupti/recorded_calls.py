"""Which of CUDA's functions a trace leaves out, because each record slows the program."""

import re
from functools import cache

from gpu_magics.cuda.cupti import binding

# The calls that give the GPU work, wait for it, or can be slow.
_TAKES_TIME = re.compile(
    r"cu(da)?(Launch|Memcpy|Memset|\w+Synchronize|Malloc|Free|(Mem)?Host(Alloc|Register|Unregister)"
    r"|Mem(Alloc|Free|Create|Release|Map|Unmap|SetAccess|Prefetch|Advise|PoolTrimTo|GetInfo)"
    r"|(Module|Library)(Load|Unload)|Link(Add|Complete)|Graph(Launch|Instantiate|ExecUpdate|Upload)"
    r"|Stream(Create|Destroy)|CtxCreate|DevicePrimaryCtxRetain|GetDeviceProperties|IpcOpen)"
)
# These change nothing on the GPU, and make up four fifths of the calls in a PyTorch step.
# Questions about a pointer stay in: they may be the only sign that a library, such as MPI, writes to it.
_QUERY = re.compile(
    r"cu(da)?(GetDevice$|GetError|PeekAtLastError|(Ctx|Device|Kernel|Stream)Get|Ctx(Push|Pop)Current"
    r"|DevicePrimaryCtxGetState|StreamIsCapturing|EventQuery)"
)


@cache
def left_out(*, all_calls: bool) -> frozenset[int]:
    """Return keys of `binding.functions()`. With `all_calls`, only the common queries are left out."""
    return frozenset(
        key
        for key, name in binding.functions().items()
        if (_QUERY.match(name) if all_calls else not _TAKES_TIME.match(name))
    )
