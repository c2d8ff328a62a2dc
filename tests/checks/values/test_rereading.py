"""`--nan` reads a device array again only if it can have changed."""

import gc
import threading
import weakref
from unittest.mock import patch

import numpy as np
import pytest

from gpu_magics import CudaError, checked
from gpu_magics.arrays.statistics import device_reductions
from gpu_magics.cuda.cupti.trace import own_work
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
        array.buffer = DeviceBuffer(address, (4,), (8,), values.dtype, 0, values)
        machine.library.device_buffer = lambda x: x.buffer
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

    with pytest.raises(CudaError, match="`x` now has 4 NaN"):
        block()


def test_an_array_that_is_pointed_at_other_values_is_read_again(floats):
    x, _ = floats()
    x.buffer.owner[2:], whole = np.nan, x.buffer
    x.buffer = whole._replace(shape=(2,))

    def block():
        with checked(nan=True):
            assert x
            x.buffer = x.buffer._replace(address=whole.address + 16)
            assert x

    assert source_of_fault(block).startswith("x.buffer = ")


def test_another_thread_s_unfinished_work_does_not_hide_a_line_s_launch(machine, floats, monkeypatch):
    """CUPTI then holds back the buffer that has the launch."""
    (x, fill), side, flush, armed = floats(), machine.stream(), machine.cupti.cuptiActivityFlushAll, []

    def flush_after_a_launch(force):
        if armed and armed.pop():
            thread = threading.Thread(target=machine.launch, args=(0.2,), kwargs={"stream": side})
            thread.start()
            thread.join()
        return flush(force)

    def block():
        with checked(nan=True):
            assert x
            fill(np.nan), machine.launch(), armed.append(True)
            fill(0), machine.launch()

    monkeypatch.setattr(machine.cupti, "cuptiActivityFlushAll", flush_after_a_launch)
    assert source_of_fault(block).startswith("fill(np.nan)")


def test_a_launch_counts_also_inside_other_work_of_ours(machine, floats):
    """That work can be a timer's wait on another thread."""
    x, fill = floats()

    def block():
        with own_work(), checked(nan=True):
            assert x
            fill(np.nan), machine.launch()
            fill(0), machine.launch()

    assert source_of_fault(block).startswith("fill(np.nan)")


@pytest.mark.no_gpu
def test_a_check_examines_each_type_once_and_not_after_every_line():
    x = np.ones(3)
    with patch.object(search, "openers_of", wraps=search.openers_of) as examined, checked(nan=True):
        for _ in range(20):
            assert x.size
    kinds = [call.args[0] for call in examined.call_args_list]
    assert 1 <= kinds.count(np.ndarray) <= 3  # our own first imports make it start again


@pytest.mark.no_gpu
def test_it_keeps_no_class_of_the_user_s_alive():
    def use_a_class():
        class Holder:
            values = np.ones(3)

        holder = Holder()
        return weakref.ref(holder.values)

    with checked(nan=True):
        references = [use_a_class() for _ in range(5)]
        gc.collect()
        assert [each() for each in references] == [None] * 5
