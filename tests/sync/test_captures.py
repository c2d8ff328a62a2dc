"""Every feature that waits for the GPU leaves a CUDA graph capture alone."""

import pytest

from gpu_magics import (
    check_device,
    checked,
    measure_time,
    memory_report,
    profile,
    release_memory,
    track_memory,
)
from tests.stand_in.nvml import GIB, live_card


@pytest.fixture(params=["a blocking stream", "a library's current stream", "the second device"])
def capture(request, machine):
    """A capture that began before the feature did, so that no trace saw it begin."""
    machine.has(live_card("GPU-aaaa"), live_card("GPU-bbbb"))
    machine.start_cuda()
    machine.library.empty(GIB)  # it is freed at once, and leaves a cached block
    is_librarys = request.param == "a library's current stream"
    stream = machine.stream(int(request.param == "the second device"), blocking=not is_librarys)
    with machine.library.use_stream(stream if is_librarys else None):
        yield machine.begin_capture(stream)


@pytest.mark.parametrize("feature", [measure_time, profile, checked, track_memory])
def test_a_block_does_not_ruin_it(machine, capture, feature):
    with feature():
        machine.launch(stream=capture)
        machine.launch(stream=capture)
    assert not capture.capture_ruined


def test_check_device_says_that_it_did_not_check(capture):
    assert (check_device().summary, capture.capture_ruined) == ("Not checked.", False)


def test_memory_is_reported_but_not_released(capture):
    with pytest.raises(RuntimeError, match="during a CUDA graph capture"):
        release_memory()
    assert (memory_report(namespace={}).pools.cached.tolist(), capture.capture_ruined) == ([GIB], False)
