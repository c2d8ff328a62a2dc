"""The figures of a program that allocates on the stand-in, whose pool, driver and NVML agree."""

import pytest

from gpu_magics import memory_report, memory_state, release_memory, track_memory
from tests.stand_in.device import CONTEXT_BYTES, ILLEGAL_ADDRESS
from tests.stand_in.nvml import GIB, live_card


def ledger(**variables):
    rows = memory_report(namespace=variables).ledger.values.tolist()
    return {(device, owner, kind): size for device, owner, kind, size in rows}


def test_a_temporary_is_in_the_peak_and_not_in_the_change(machine):
    empty = machine.library.empty
    arrays = [empty(GIB)]
    empty(9 * GIB)  # an earlier and higher peak
    with track_memory() as usage:
        empty(4 * GIB)
        arrays.append(empty(2 * GIB))
    assert (usage.start, usage.delta, usage.peak, usage.exact) == (GIB, 2 * GIB, 5 * GIB, True)
    assert usage.headroom == 80 * GIB - CONTEXT_BYTES - 5 * GIB


def test_each_line_has_its_own_change_and_peak(machine):
    empty, arrays = machine.library.empty, []
    with track_memory(lines=True) as usage:
        arrays.append(empty(GIB))
        empty(4 * GIB)
        for _ in range(2):
            arrays.append(empty(2 * GIB))
        del arrays[0]
    rows = usage.lines[usage.lines.source.str.contains("empty|del")]
    assert [(row.source.strip(), row.delta / GIB, row.peak / GIB) for row in rows.itertuples()] == [
        ("arrays.append(empty(GIB))", 1, 1),
        ("empty(4 * GIB)", 0, 5),
        ("arrays.append(empty(2 * GIB))", 4, 5),
        ("del arrays[0]", -1, 5),
    ]


def test_cudamalloc_is_outside_the_pools_and_a_growing_pool_is_not(machine):
    with track_memory() as usage:
        machine.static_runtime.cudaMalloc(3 * GIB)
        machine.library.allocate(GIB)
    assert (usage.delta, usage.outside, usage.peak, usage.exact) == (GIB, 3 * GIB, 4 * GIB, True)
    assert "+1.00 GiB in the pools and +3.00 GiB by cudaMalloc, peak +4.00 GiB." in repr(usage)


def test_a_block_that_runs_out_of_memory_is_measured(machine):
    def fill():
        return [machine.library.empty(30 * GIB) for _ in range(3)]

    with pytest.raises(MemoryError), track_memory() as usage:
        fill()
    assert usage.peak == 60 * GIB


def test_the_ledger_follows_allocations_on_two_devices(machine):
    machine.has(live_card("GPU-aaaa"), live_card("GPU-bbbb"))
    machine.start_cuda()
    x = machine.library.empty(GIB)
    machine.library.empty(2 * GIB)
    y = machine.import_library("PyTorch").empty(4 * GIB, device=1)
    _, address = machine.static_runtime.cudaMalloc(8 * GIB, device=1)
    assert ledger(x=x, y=y) == {
        (0, "CuPy", "in use"): GIB,
        (0, "CuPy", "cached"): 2 * GIB,
        (0, "this process", "context and foreign"): CONTEXT_BYTES,
        (1, "PyTorch", "in use"): 4 * GIB,
        (1, "this process", "context and foreign"): CONTEXT_BYTES + 8 * GIB,
    }
    machine.static_runtime.cudaFree(address, device=1)
    assert ledger()[1, "this process", "context and foreign"] == CONTEXT_BYTES


def test_release_gives_back_only_the_cache(machine):
    x = machine.library.empty(GIB)
    machine.library.empty(2 * GIB)
    free = memory_state().free
    release_memory()
    assert memory_state().free == free + 2 * GIB
    assert ledger(x=x)[0, "CuPy", "in use"] == GIB


def test_measuring_memory_neither_waits_nor_creates_a_context(machine):
    machine.has(live_card("GPU-aaaa"), live_card("GPU-bbbb"))
    machine.start_cuda(contexts={0})
    machine.launch(60)
    with track_memory(lines=True):
        memory_report(namespace={})
    assert [(device.active, device.busy) for device in machine.devices] == [(True, True), (False, False)]


def test_the_ledger_still_answers_after_a_fatal_error(machine):
    x = machine.library.empty(GIB)
    machine.launch(fault=ILLEGAL_ADDRESS)
    assert machine.runtime.cudaDeviceSynchronize() == ILLEGAL_ADDRESS
    assert ledger(x=x)[0, "CuPy", "in use"] == GIB
