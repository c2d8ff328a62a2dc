"""Unloading CUPTI, on the stand-in for two GPUs."""

import sys

import pytest

from gpu_magics import measure_time
from gpu_magics.cuda.cupti import trace
from gpu_magics.timing.unload_cupti import unload_cupti_if_idle

pytestmark = pytest.mark.usefixtures("two_gpus")


def test_with_work_unfinished_recording_stops_without_the_call_that_would_wait_for_it(machine, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch.autograd.profiler", raising=False)
    with trace.Trace():
        machine.launch(0.5, device=1)
    assert (machine.cupti.finalized, machine.cupti.subscribed) == (0, False)
    machine.launch(0.3, device=1)
    unload_cupti_if_idle()
    assert machine.cupti.finalized == 0
    with measure_time():
        unload_cupti_if_idle()
        unload_cupti_if_idle()
    assert machine.cupti.finalized == 1


def test_cupti_is_finalized_after_every_trace(machine, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch.autograd.profiler", raising=False)
    for _ in range(120):
        with trace.Trace():
            pass
    assert (machine.cupti.finalized, machine.cupti.subscribed) == (120, False)
