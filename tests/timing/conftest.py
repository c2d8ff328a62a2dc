import pytest

from gpu_magics import timings
from tests.timing.stand_ins import two_gpus


@pytest.fixture
def machine():
    with two_gpus() as stand_in:
        yield stand_in
    assert (stand_in.stack, stand_in.events, stand_in.buffers) == ([1], {}, set())
    assert not stand_in.cupti.recording
    assert not stand_in.ruined_capture


@pytest.fixture(autouse=True)
def no_named_results():
    yield
    timings(clear=True)
