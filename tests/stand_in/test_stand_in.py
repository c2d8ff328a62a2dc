"""The stand-in notices what it promises to notice."""

from contextlib import suppress

import pytest

from tests.stand_in.device import ILLEGAL_ADDRESS, LEGACY_STREAM
from tests.stand_in.machine import Machine


def run_on_a_machine(action):
    with Machine() as machine, suppress(AssertionError):
        action(machine)


@pytest.mark.parametrize(
    ("action", "problem"),
    [
        (lambda machine: machine.driver.cuInit(0), "does not know cuInit"),
        (lambda machine: machine.cupti.cuptiSetThreadIdType(1), "does not know cuptiSetThreadIdType"),
        (lambda machine: machine.nvml.nvmlDeviceGetFanSpeed(None), "does not know nvmlDeviceGetFanSpeed"),
        (lambda machine: (machine.begin_capture(), machine.driver.cuCtxSynchronize()), "capture was ruined"),
        (lambda machine: machine.driver.cuEventCreate(0), "event was not destroyed"),
        (lambda machine: machine.driver.cuMemAlloc(8), "buffer was not freed"),
        (lambda machine: machine.driver.cuCtxPushCurrent(machine.devices[0].context), "left pushed"),
        (lambda machine: machine.cupti.cuptiActivityEnable(10), "left recording"),
    ],
)
def test_misuse_fails_the_test_even_if_the_error_is_caught(action, problem):
    with pytest.raises(AssertionError, match=problem):
        run_on_a_machine(action)


def test_a_fault_shows_only_at_a_wait_for_its_stream_and_then_stays(machine):
    machine.launch(0, stream=machine.stream(), fault=ILLEGAL_ADDRESS)
    assert machine.driver.cuStreamSynchronize(LEGACY_STREAM) == (0,)
    assert machine.driver.cuCtxSynchronize() == (ILLEGAL_ADDRESS,)
    assert machine.driver.cuStreamSynchronize(LEGACY_STREAM) == (ILLEGAL_ADDRESS,)
