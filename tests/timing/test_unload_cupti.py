"""Unloading CUPTI, on the stand-in for two GPUs."""

import sys
import time

import pytest

from gpu_magics import benchmark, measure_time, profile
from gpu_magics.cuda.cupti import attachment, trace
from gpu_magics.timing.result import SLOW_LAUNCHES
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


def test_cupti_is_finalized_only_so_often_since_each_time_loses_memory(machine, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch.autograd.profiler", raising=False)
    monkeypatch.setattr(attachment, "MOST_FINALIZATIONS", 3)
    for _ in range(5):
        with profile() as p:
            machine.launch(1e-4)
        assert (len(p.events), machine.cupti.subscribed, machine.cupti.recording) == (1, False, False)
        unload_cupti_if_idle()
    assert machine.cupti.finalized == 3


def test_once_cupti_stays_loaded_a_time_that_the_host_paced_says_so(machine, monkeypatch):
    def pause():
        time.sleep(0.005)

    monkeypatch.setattr(attachment, "MOST_FINALIZATIONS", 0)
    assert [SLOW_LAUNCHES in benchmark(pause, runs=3).notes for _ in range(2)] == [False, True]
    with measure_time() as paced_by_host:
        pause()
    with measure_time() as paced_by_gpu:
        machine.launch(0.3)
    assert (paced_by_host.notes, paced_by_gpu.notes) == ([SLOW_LAUNCHES], [])
