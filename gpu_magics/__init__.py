"""GPU memory, timing, CUDA errors and device arrays, in a notebook (`%load_ext gpu_magics`) or a script.

The names in `__init__.pyi` are the public interface. Each loads on first use.
"""

import lazy_loader as _lazy_loader

from gpu_magics import old_paths as _old_paths  # noqa: F401  (it installs an import finder)

_load, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    """Load a name and keep it, because a second look-up would cost more than `debug_check` itself."""
    return globals().setdefault(name, _load(name))
