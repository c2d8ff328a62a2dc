import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

from gpu_magics.arrays.reading import transfer
from gpu_magics.arrays.statistics import device_reductions
from gpu_magics.cuda.driver import copies, pointers
from gpu_magics.libraries import foreign
from tests.arrays.samples import NUMBERS, ByInterface, on_gpu


class StandInDriver:
    """Host memory in the place of a device's. `reads` has the size of each copy."""

    def __init__(self):
        self.reads = []

    def __call__(self, view):
        return ByInterface(view, view.ctypes.data, view)

    def copy_rows(self, target, source, width, height, pitch):
        assert height == 1 or width <= pitch <= copies.MAX_PITCH
        self.reads.append(width * height)
        for row in range(height):
            ctypes.memmove(target + row * width, source + row * pitch, width)


@pytest.fixture
def stand_in(monkeypatch):
    driver = StandInDriver()
    buffers = np.empty((transfer.THREADS, transfer.STAGING_BYTES), np.uint8)
    for module, name, replacement in [
        (copies, "copy_rows", driver.copy_rows),
        (
            pointers,
            "locate",
            lambda address, nbytes: pointers.Region("device", 0, 0, address, address + nbytes),
        ),
        (foreign, "require_cuda", lambda feature: None),
        (transfer, "context_of", lambda buffer: nullcontext()),
        (transfer, "_staging_buffers", lambda: buffers),
        (device_reductions, "can_read", lambda buffer: False),
    ]:
        monkeypatch.setattr(module, name, replacement)
    return driver


@pytest.fixture(scope="session")
def compiled():
    """Compile every dtype's kernels side by side; one after another they would take most of the run."""
    import cupy

    from gpu_magics import describe

    arrays = [cupy.asarray(np.zeros(1, dtype)) for dtype in NUMBERS]
    describe(arrays[0])
    with ThreadPoolExecutor(len(arrays)) as pool:
        list(pool.map(describe, arrays))


@pytest.fixture(params=["host", "stand_in", pytest.param("gpu", marks=pytest.mark.gpu)])
def place(request):
    """Puts a NumPy array, with its layout, where the test is to find it."""
    if request.param == "gpu":
        request.getfixturevalue("compiled")
        return on_gpu
    return request.getfixturevalue("stand_in") if request.param == "stand_in" else lambda view: view
