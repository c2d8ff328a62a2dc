"""Benchmarks, on the stand-in for two GPUs."""

import time

import pytest

from gpu_magics import benchmark
from tests.stand_in.nvml import listed

pytestmark = pytest.mark.usefixtures("two_gpus")


def test_bench_refuses_during_a_capture_before_any_run(machine):
    machine.begin_capture()
    with pytest.raises(RuntimeError, match="being captured"):
        benchmark(pytest.fail)


def test_busy_time_counts_overlapping_devices_once(machine):
    def both():
        machine.launch(0.02, device=0)
        machine.launch(0.001, device=1)

    result = benchmark(both, runs=9, bytes=1e9)
    assert result.busy == pytest.approx(0.02)
    assert result.peak_bandwidth is None


def test_bench_traces_only_some_runs_and_takes_elapsed_time_from_the_others(machine):
    traced = []

    def work():
        traced.append(machine.cupti.recording)
        machine.launch(1e-3, device=1)
        time.sleep(0.03 if traced[-1] else 0)

    result = benchmark(work, runs=11, bytes=5e8, flops=2e9)
    assert traced == [False] * 6 + [True] * 5
    assert result.busy == pytest.approx(1e-3)
    assert 1e-3 <= result.elapsed < 0.03
    assert result.samples.count().to_dict() == {"busy": 4, "elapsed": 4, "host": 4, "wall": 4}
    assert "500 GB/s (50% of the peak 1,000 GB/s) and 2.00 TFLOP/s" in repr(result)


def test_setup_and_flush_come_before_every_measured_run_and_are_not_counted(machine):
    result = benchmark(
        lambda: machine.launch(1e-4), runs=7, flush_l2=True, setup=lambda: machine.launch(2e-3)
    )
    assert result.busy == pytest.approx(1e-4)
    assert sum(work.kind == "memset" for device in machine.devices for work in device.work) == 2 * 6


@pytest.mark.parametrize("processes", [[101, 102, 103], [1, 1, 1]], ids=["own PIDs", "hidden PIDs"])
def test_bench_warns_of_throttling_and_of_other_processes(machine, processes):
    assert benchmark(lambda: machine.launch(1e-5), runs=3).notes == []
    for device in machine.devices:
        device.card["CurrentClocksThrottleReasons"] = 0x40  # the temperature
        device.card["ComputeRunningProcesses"] = [listed({pid: 0})[0] for pid in processes]
    throttled, shared = benchmark(lambda: machine.launch(1e-5, device=1), runs=3).notes
    assert throttled.startswith("GPU 1 was throttled by temperature")
    assert shared.startswith("GPU 1 was shared with 2 other processes")
