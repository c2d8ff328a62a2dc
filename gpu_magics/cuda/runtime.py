"""The "last error" of the CUDA runtime. Each copy of the runtime keeps its own, for each thread."""

import ctypes
import os
import sys
from contextlib import suppress

_SHARED_COPIES = ("libcudart.so.13", "libcudart.so.12")
_loaded: dict[str, ctypes.CDLL] = {}
_modules_at_last_search = 0


def take_last_error(*, search: bool = True) -> int:
    """Read and clear the error in each shared copy. A statically linked copy cannot be reached.

    Without `search`, newly loaded copies are looked for only after an import.
    """
    global _modules_at_last_search
    if sys.platform == "linux" and (search or len(sys.modules) != _modules_at_last_search):
        _modules_at_last_search = len(sys.modules)
        for name in set(_SHARED_COPIES) - set(_loaded):
            with suppress(OSError):
                _loaded[name] = ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
    return max((int(copy.cudaGetLastError()) for copy in _loaded.values()), default=0)
