"""Timing one run, on the stand-in for two GPUs."""

import pytest

from gpu_magics import CudaError, benchmark, measure_time, profile
from tests.stand_in.device import ILLEGAL_ADDRESS

pytestmark = pytest.mark.usefixtures("two_gpus")


def test_work_on_a_device_that_is_not_current_is_timed(machine):
    with measure_time() as t:
        machine.launch(0.05, device=1)
    assert t.host < 0.05 <= t.elapsed <= t.wall


def test_earlier_work_on_either_device_is_not_counted(machine):
    machine.launch(0.3, device=1)
    with measure_time() as t:
        pass
    assert t.wall < 0.2


def test_a_block_that_starts_a_second_device_waits_for_it(machine):
    machine.start_cuda(contexts={0})
    with measure_time() as t:
        machine.launch(0.05, device=1)
    assert (t.elapsed, t.wall >= 0.05) == (None, True)
    assert "includes start-up" in repr(t)


@pytest.mark.parametrize("timer", [measure_time, profile])
@pytest.mark.parametrize("already", [False, True])
@pytest.mark.parametrize("devices", [{0}, {0, 1}])
def test_an_open_capture_is_left_alone(machine, timer, already, devices):
    machine.start_cuda(contexts=devices)
    stream = machine.begin_capture() if already else None
    with timer() as t:
        stream = stream or machine.begin_capture()
    assert (t.elapsed, t.wall, t.busy) == (None, None, None)
    assert repr(t).count("A CUDA graph is being captured") == 1
    machine.end_capture(stream)
    with profile():
        pass


def test_a_fault_is_a_note_for_one_run_and_ends_a_benchmark(machine):
    with measure_time() as t:
        machine.launch(fault=ILLEGAL_ADDRESS)
    assert t.elapsed is None
    assert "ILLEGAL_ADDRESS" in t.notes[0]
    with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
        benchmark(lambda: None)
