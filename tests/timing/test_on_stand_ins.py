"""What takes two GPUs, or a GPU or a trace in trouble."""

import json
import sys
import time
from types import SimpleNamespace

import pytest

from gpu_magics import CudaError, benchmark, measure_time, profile
from gpu_magics.cuda.cupti import attachment, binding, trace
from gpu_magics.timing.deferred_detach import release_cupti_if_idle
from gpu_magics.timing.profile import line_log
from gpu_magics.timing.result import SLOW_LAUNCHES
from tests.stand_in.device import ILLEGAL_ADDRESS
from tests.stand_in.nvml import listed, live_card


@pytest.fixture(autouse=True)
def two_gpus(machine):
    machine.has(live_card("GPU-aaaa"), live_card("GPU-bbbb"))
    machine.start_cuda()


def by_source(result, column):
    return {row["source"].strip(): row[column] for row in result.lines.to_dict("records") if row[column]}


def test_work_on_a_device_that_is_not_current_is_timed(machine):
    with measure_time() as t:
        machine.launch(0.05, device=1)
    assert t.host < 0.05 <= t.elapsed <= t.wall


def test_earlier_work_on_either_device_is_not_charged(machine):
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


def test_bench_refuses_during_a_capture_before_any_run(machine):
    machine.begin_capture()
    with pytest.raises(RuntimeError, match="being captured"):
        benchmark(pytest.fail)


def test_a_fault_is_a_note_for_one_run_and_ends_a_benchmark(machine):
    with measure_time() as t:
        machine.launch(fault=ILLEGAL_ADDRESS)
    assert t.elapsed is None
    assert "ILLEGAL_ADDRESS" in t.notes[0]
    with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
        benchmark(lambda: None)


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
    assert "500 GB/s (50% of the peak 1,000 GB/s) and 2.00 TFLOP/s, by busy time." in repr(result)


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


def test_without_cupti_there_is_elapsed_time_and_the_reason(machine):
    machine.cupti.installed = False
    benched = benchmark(lambda: machine.launch(1e-3), runs=7)
    with profile() as profiled:
        machine.launch(1e-3)
    for result in benched, profiled:
        assert (result.busy, result.elapsed >= 1e-3) == (None, True)
        assert "CUPTI is not installed" in repr(result)
    assert benched.runs == 7
    assert profiled.lines.launches.isna().all()


def test_another_profiler_is_left_running_and_the_block_still_runs(machine, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch.autograd.profiler", raising=False)
    machine.cupti.subscribed = True
    with profile() as p:
        machine.launch(1e-3)
    assert (p.busy, p.elapsed >= 1e-3, machine.cupti.subscribed) == (None, True, True)
    assert "Another profiler is attached" in repr(p)
    monkeypatch.setitem(sys.modules, "torch.autograd.profiler", SimpleNamespace(_is_profiler_enabled=True))
    assert "torch.profiler is running" in repr(benchmark(lambda: None, runs=3))
    assert machine.cupti.subscribed


def test_dropped_records_are_reported_and_give_no_verdict_or_median(machine):
    def lossy():
        machine.launch(1e-4)
        machine.cupti.dropped = 7

    with profile() as p:
        lossy()
    assert (p.notes, p.verdict) == (["CUPTI dropped 7 records. These figures leave work out."], None)
    result = benchmark(lossy, runs=7)
    assert (result.busy, result.runs) == (None, 7)
    assert result.notes == ["Busy time is unknown. CUPTI dropped 7 records."]


def test_past_its_limit_a_trace_keeps_no_more_and_says_so(machine, monkeypatch):
    monkeypatch.setattr(trace, "MOST_EVENTS", 100)
    with profile() as p:
        for _ in range(400):
            machine.launch(1e-6)
    assert 100 <= len(p.events) < 200
    assert "Recording stopped at its limit" in p.notes[0]


def test_past_the_limit_of_steps_work_has_no_line(machine, monkeypatch):
    monkeypatch.setattr(line_log, "MOST_MOVES", 500)
    with profile() as p:
        for _ in range(600):
            machine.launch(1e-6)
    assert p.lines.launches.sum() == 600
    assert by_source(p, "launches")["(outside your lines)"] >= 350
    assert "later work has no line" in p.notes[0]


def test_nested_profiles_share_one_attachment_and_hide_their_own_waits(machine, tmp_path):
    with profile(save=tmp_path / "trace.json") as outer:
        machine.launch(1e-3)
        with profile() as inner:
            machine.launch(2e-3, device=1)
    assert machine.cupti.attachments == 1
    assert (inner.busy, outer.busy) == pytest.approx((2e-3, 3e-3))
    assert outer.lines.syncs.sum() == 0
    assert outer.kernels[["name", "calls"]].values.tolist() == [["work", 2]]
    assert "GPU 1 stream 0" in repr(outer)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["dur"] for event in events if event["ph"] == "X"] == [1000, 2000]


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_passes_through_and_leaves_nothing_attached(machine, error):
    def fail_when_traced():
        if machine.cupti.recording:
            raise error

    with pytest.raises(error), profile() as p:
        fail_when_traced()
    assert "has not run to its end" in repr(p)
    with pytest.raises(error):
        benchmark(fail_when_traced, runs=5, flush_l2=True)
    assert not trace.is_open()


def test_with_work_unfinished_recording_stops_without_the_call_that_would_wait_for_it(machine, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch.autograd.profiler", raising=False)
    with trace.Trace():
        machine.launch(0.5, device=1)
    assert (machine.cupti.finalized, machine.cupti.subscribed) == (0, False)
    machine.launch(0.3, device=1)
    release_cupti_if_idle()
    assert machine.cupti.finalized == 0
    with measure_time():
        release_cupti_if_idle()
        release_cupti_if_idle()
    assert machine.cupti.finalized == 1


def test_cupti_is_finalized_only_so_often_since_each_time_loses_memory(machine, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch.autograd.profiler", raising=False)
    monkeypatch.setattr(attachment, "MOST_FINALIZATIONS", 3)
    for _ in range(5):
        with profile() as p:
            machine.launch(1e-4)
        assert (len(p.events), machine.cupti.subscribed, machine.cupti.recording) == (1, False, False)
        release_cupti_if_idle()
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


def test_work_whose_call_was_not_recorded_is_given_to_no_line(machine):
    with profile() as p:
        machine.devices[0].queue("kernel", 1e-6, machine.stream(), name="work")
    assert by_source(p, "launches") == {"(outside your lines)": 1}


def test_a_cupti_that_cannot_start_is_a_reason_and_no_error(machine):
    machine.cupti.cuptiGetVersion = lambda version: 999
    assert "cuptiGetVersion gave an unknown status (999)" in binding.why_no_trace()
