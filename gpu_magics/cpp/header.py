"""Where the C++ header is."""

from pathlib import Path


def get_include() -> str:
    """Return the folder that holds `gpu_magics.h`, for a compiler's `-I`."""
    return str(Path(__file__).with_name("include"))
