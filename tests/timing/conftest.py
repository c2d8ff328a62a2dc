import pytest

from gpu_magics import timings
from tests.stand_in.nvml import live_card


@pytest.fixture
def two_gpus(machine):
    machine.has(live_card("GPU-aaaa"), live_card("GPU-bbbb"))
    machine.start_cuda()


@pytest.fixture(autouse=True)
def no_named_results():
    yield
    timings(clear=True)
