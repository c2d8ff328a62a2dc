import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

from gpu_magics import get_include

HERE = Path(__file__).parent


class Settings(ctypes.Structure):
    """As in tracker.cu."""

    _fields_ = (
        ("kind", ctypes.c_int8),
        ("step", ctypes.c_double),
        ("heights", ctypes.POINTER(ctypes.c_float)),
        ("cells", ctypes.c_int),
        ("corner", ctypes.c_short * 2),
    )


def build(compiler, *arguments):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    done = subprocess.run(
        [compiler, f"-I{get_include()}", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
