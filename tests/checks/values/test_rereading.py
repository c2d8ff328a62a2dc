"""`--nan` reads a device array again only if it can have changed."""

from unittest.mock import patch

import numpy as np
import pytest

from gpu_magics import CudaError, checked
from gpu_magics.arrays.statistics import device_reductions
from gpu_magics.libraries.base import Allocation, ArrayFacts, DeviceBuffer
from gpu_magics.variables import search
from tests.stand_in.driver_memory import DEVICE_MEMORY, HOST_MEMORY, Region
from tests.stand_in.library import Array


@pytest.fixture
def floats(machine, monkeypatch):
    """Gives an array of the stand-in's library, and a function that spoils it without a CUDA call."""

    def make(memory_type=DEVICE_MEMORY):
        values, array = np.ones(4), Array(0)
        address = values.ctypes.data
        array.facts = ArrayFacts((4,), "float64", (Allocation(0, address, values.nbytes),))
        machine.driver.regions.append(Region(address, values.nbytes, memory_type))
        machine.library.device_buffer = lambda x: DeviceBuffer(address, (4,), (8,), values.dtype, 0, values)
        return array, values.fill

    monkeypatch.setattr(device_reductions, "can_read", lambda buffer: False)  # the stand-in runs no kernel
    return make


def test_lines_without_a_cuda_call_read_nothing(machine, floats):
    x, _ = floats()
    with checked(nan=True) as report:
        for _ in range(20):
            assert x
    assert len(machine.driver.downloads) == 2  # at the start and at the end
    assert "no new NaN in 1 array" in repr(report)


def source_of_fault(block):
    with pytest.raises(CudaError) as caught:
        block()
    return caught.value.place.source.strip()


@pytest.mark.parametrize("launch", ["launch", "dispatch"])
def test_a_launch_has_it_read_again_even_if_another_thread_makes_it_during_our_wait(machine, floats, launch):
    (x, fill), launch = floats(), getattr(machine.library, launch)

    def block():
        with checked(nan=True):
            assert x
            fill(np.nan), launch()
            assert x

    assert source_of_fault(block) == "fill(np.nan), launch()"


@pytest.mark.parametrize("doubt", ["pinned", "lost calls", "no trace"])
def test_in_doubt_it_is_read_after_every_line(machine, floats, doubt):
    x, fill = floats(HOST_MEMORY if doubt == "pinned" else DEVICE_MEMORY)
    machine.cupti.installed = doubt != "no trace"

    def block():
        with checked(nan=True):
            machine.cupti.dropped = int(doubt == "lost calls")
            fill(np.nan)
            assert x

    assert source_of_fault(block) == "fill(np.nan)"


def test_a_write_with_no_cuda_call_is_still_found_at_the_end(floats):
    x, fill = floats()

    def block():
        with checked(nan=True):
            fill(np.nan)  # as a network card can do
            assert x

    assert source_of_fault(block) == "assert x"


@pytest.mark.no_gpu
def test_a_check_examines_each_type_once_and_not_after_every_line():
    x = np.ones(3)
    with patch.object(search, "openers_of", wraps=search.openers_of) as examined, checked(nan=True):
        for _ in range(20):
            assert x.size
    kinds = [call.args[0] for call in examined.call_args_list]
    assert 1 <= kinds.count(np.ndarray) <= 3  # our own first imports make it start again
