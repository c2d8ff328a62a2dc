"""The IPython extension. Loading it imports none of the machinery: each magic imports what it calls."""

from importlib import import_module

from IPython.core.interactiveshell import InteractiveShell

from gpu_magics.magics.session import Session

_MAGICS = ("gpumem", "cudatime", "cudacheck", "gpuview", "gpuinfo")
_sessions: dict[InteractiveShell, Session] = {}


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Called by `%load_ext gpu_magics`."""
    unload_ipython_extension(shell)
    session = _sessions[shell] = Session(shell)
    for name in _MAGICS:
        session.register(import_module(f"{__name__}.{name}").MAGIC)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    """Called by `%unload_ext gpu_magics`: removes every magic, hook and thread."""
    if session := _sessions.pop(shell, None):
        session.close()
