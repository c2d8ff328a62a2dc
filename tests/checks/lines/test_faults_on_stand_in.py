"""Faults, failed calls and graph captures under `checked()` and `%%cudacheck`, on the stand-in."""

import linecache

import pytest

from gpu_magics import CudaError, check_device, checked
from tests.stand_in.device import DEVICE_ASSERT, ILLEGAL_ADDRESS
from tests.stand_in.nvml import GIB, live_card

TOO_MANY_THREADS = (2048, 1, 1)


def source(error):
    return linecache.getline(error.file, error.line).strip()


def failure(function):
    """The CudaError that `function` ends in when it is checked."""
    with pytest.raises(CudaError) as raised, checked():
        function()
    return raised.value


def test_healthy_code_is_clean(machine):
    with checked() as report:
        x = machine.library.empty(GIB)
        machine.library.launch()
        machine.launch(stream=machine.stream())
        del x
    assert (report.errors, report.summary, report.notes) == ([], "No CUDA error.", [])


def test_each_line_starts_on_an_idle_gpu(machine):
    with checked():
        machine.launch(0.05, stream=machine.stream())
        busy = machine.devices[0].busy
    assert not busy


@pytest.mark.parametrize("driver", [13000, 12040])
@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.parametrize("blocking", [True, False])
def test_a_late_fault_is_raised_at_its_line_with_its_kernel(machine, driver, device, blocking):
    machine.driver.version = driver
    machine.has(live_card("GPU-aaaa"), live_card("GPU-bbbb"))
    machine.start_cuda()
    stream, ran = machine.stream(device, blocking=blocking), []

    def program():
        machine.launch(name="before")
        machine.launch(2e-3, stream=stream, name="overrun", fault=ILLEGAL_ADDRESS)
        ran.append("the next line")

    error = failure(program)
    assert (error.name, error.kernel, error.fatal, ran) == ("cudaErrorIllegalAddress", "overrun", True, [])
    assert 'name="overrun"' in source(error)


def test_a_fault_in_the_last_line_is_raised(machine):
    with pytest.raises(CudaError, match=r"cudaErrorAssert .* in kernel last"), checked():
        machine.launch(name="last", fault=DEVICE_ASSERT)


def test_a_fault_after_many_turns_of_a_loop_stops_that_turn(machine):
    """Lines that have often been short get a cheaper wait."""
    finished = []

    def program():
        for turn in range(60):
            machine.launch(1e-6, name=f"turn{turn}", fault=ILLEGAL_ADDRESS if turn == 50 else 0)
            finished.append(turn)

    error = failure(program)
    assert (error.kernel, finished[-1]) == ("turn50", 49)
    assert source(error).startswith("machine.launch(")


def test_of_one_lines_kernels_only_those_that_did_not_finish_are_suspects(machine):
    kernels = {"finished": 0, "faulty": ILLEGAL_ADDRESS, "queued": 0}
    with checked(raises=False) as report:
        machine.library.launch_all([(1e-5, {"name": name, "fault": kernels[name]}) for name in kernels])
    assert report.error.kernel is None
    assert report.error.details[0].endswith(": `faulty` and `queued`.")


def test_an_earlier_fault_is_not_blamed_on_the_block(machine):
    machine.launch(fault=ILLEGAL_ADDRESS)
    error = failure(pytest.fail)
    assert (error.name, error.line) == ("cudaErrorIllegalAddress", None)
    assert "not from this code" in str(error)


def test_a_failed_launch_that_cpp_ignores_is_raised_at_its_line(machine):
    def program():
        machine.launch()
        machine.launch(block=TOO_MANY_THREADS)
        pytest.fail("the next line ran")

    error = failure(program)
    assert (error.name, error.call, error.fatal) == (
        "cudaErrorInvalidConfiguration",
        "cudaLaunchKernel",
        False,
    )
    assert source(error) == "machine.launch(block=TOO_MANY_THREADS)"


def test_each_ignored_failure_is_reported_once_with_its_line(machine):
    with checked(raises=False) as report:
        machine.static_runtime.cudaMalloc(100 * GIB)
        for turn in range(60):
            machine.launch(1e-6, block=TOO_MANY_THREADS if turn >= 50 else (64, 1, 1))
        machine.static_runtime.cudaFree(1234)
    assert [(error.call, source(error).partition("(")[0]) for error in report.errors] == [
        ("cudaMalloc", "machine.static_runtime.cudaMalloc"),
        ("cudaLaunchKernel", "machine.launch"),
        ("cudaFree", "machine.static_runtime.cudaFree"),
    ]


def test_a_failure_that_the_library_raised_and_the_code_caught_is_no_fault(machine):
    with checked() as report:
        try:
            machine.library.launch(block=TOO_MANY_THREADS)
        except RuntimeError:
            machine.library.launch()
    assert report.errors == []


def test_a_reported_failure_is_not_left_for_the_next_library_to_find(machine):
    with checked(raises=False) as report:
        machine.runtime.cudaMalloc(100 * GIB)
    assert (report.error.name, machine.runtime.cudaGetLastError()) == ("cudaErrorMemoryAllocation", 0)


def test_without_cupti_it_finds_what_it_can_and_says_what_it_cannot(machine):
    machine.cupti.installed = False
    with checked(raises=False) as report:
        machine.launch(block=TOO_MANY_THREADS)
        machine.runtime.cudaMalloc(100 * GIB)
        machine.launch(fault=ILLEGAL_ADDRESS)
    assert [(error.name, source(error)) for error in report.errors] == [
        ("cudaErrorMemoryAllocation", "machine.runtime.cudaMalloc(100 * GIB)"),
        ("cudaErrorIllegalAddress", "machine.launch(fault=ILLEGAL_ADDRESS)"),
    ]
    assert "static runtime" in report.notes[0]


def test_a_capture_that_only_the_trace_can_see_is_not_waited_for(machine):
    stream = machine.stream()
    with checked(raises=False) as report:
        machine.begin_capture(stream)
        machine.launch(stream=stream)
        machine.end_capture(stream)
        machine.launch(name="afterwards", fault=ILLEGAL_ADDRESS)
        machine.launch(name="innocent")
    assert not stream.capture_ruined
    assert [error.kernel for error in report.errors] == ["afterwards"]
    assert "2 lines ended during a graph capture" in report.notes[0]


@pytest.mark.parametrize("cupti", [True, False])
def test_a_capture_that_begins_after_many_turns_of_a_loop_is_not_waited_for(machine, cupti):
    machine.cupti.installed = cupti
    stream = machine.stream(blocking=not cupti)
    steps = [machine.stream] * 50 + [
        lambda: machine.begin_capture(stream),
        lambda: machine.end_capture(stream),
    ]
    with checked() as report:
        for step in steps:
            step()
    assert (stream.capture_ruined, report.errors) == (False, [])


def test_the_magic_names_the_line_of_the_cell_and_the_kernel(fresh_kernel):
    fresh_kernel.run("from tests.stand_in.machine import Machine\nmachine = Machine().__enter__()\nran = []")
    reply = fresh_kernel.attempt("%%cudacheck\nran += [2]\nmachine.launch(block=(2048, 1, 1))\nran += [4]")
    assert "from cudaLaunchKernel" in reply.traceback
    assert "--> 3  machine.launch(block" in reply.traceback
    reply = fresh_kernel.attempt("%%cudacheck\nmachine.launch(name='overrun', fault=700)\nran += [3]")
    assert "cudaErrorIllegalAddress (700) in kernel overrun" in reply.traceback
    assert "--> 2  machine.launch(name" in reply.traceback
    assert fresh_kernel.get("(ran, machine.problems())") == ([2], [])


def test_a_fault_in_work_that_another_thread_launches_is_found(machine):
    with checked(raises=False) as report:
        machine.library.dispatch(fault=ILLEGAL_ADDRESS)
    assert [error.name for error in report.errors] == ["cudaErrorIllegalAddress"]


def test_check_device_waits_for_side_streams_and_dispatch(machine):
    assert check_device().summary == "No CUDA error is pending."
    with machine.library.use_stream(machine.stream()):
        machine.library.dispatch(fault=DEVICE_ASSERT)
        with pytest.raises(CudaError, match="cudaErrorAssert"):
            check_device()
