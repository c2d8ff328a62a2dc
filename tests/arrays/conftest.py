import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpu_magics.arrays.statistics import device_reductions
from tests.arrays.samples import NUMBERS, ByInterface, on_gpu
from tests.stand_in.driver_memory import Region


@pytest.fixture
def stand_in(machine, monkeypatch):
    """Makes a NumPy array pass for device memory. `reads` has the size of each copy from it."""

    def place(view):
        lowest, end = np.lib.array_utils.byte_bounds(view)
        machine.driver.regions.append(region := Region(lowest, end - lowest))
        array = ByInterface(view, view.ctypes.data, view)
        weakref.finalize(array, machine.driver.regions.remove, region)
        return array

    monkeypatch.setattr(device_reductions, "can_read", lambda buffer: False)  # the stand-in runs no kernel
    place.reads = machine.driver.downloads
    return place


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
