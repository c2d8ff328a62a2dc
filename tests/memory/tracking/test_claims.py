"""Peaks and headroom that a simpler method would get wrong, on the stand-in."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from gpu_magics import checked, memory_report, profile, release_memory, track_memory
from gpu_magics.cuda.cupti.records import BLOCK
from gpu_magics.libraries.base import Allocation, Pool
from gpu_magics.memory.tracking.unpooled import Growth, NewBlocks
from tests.stand_in.device import CONTEXT_BYTES
from tests.stand_in.library import Array
from tests.stand_in.nvml import GIB


def scratch(machine, size):
    machine.static_runtime.cudaFree(machine.static_runtime.cudaMalloc(size)[1])


def test_a_short_cudamalloc_is_the_exact_peak(machine):
    with track_memory() as usage:
        scratch(machine, 8 * GIB)
    assert (usage.delta, usage.peak_increase, usage.exact) == (0, 8 * GIB, True)
    assert usage.headroom == 72 * GIB - CONTEXT_BYTES


def test_without_cupti_the_line_says_pools_only(machine):
    machine.cupti.installed = False
    with track_memory() as usage:
        scratch(machine, 8 * GIB)
    assert not usage.exact
    assert repr(usage).startswith("GPU memory in use: no change, peak +0 B (pools only).")


def test_a_pools_own_calls_of_cudamalloc_count_once(machine):
    with track_memory() as usage:
        machine.library.empty(2 * GIB)
        release_memory()
        machine.library.empty(GIB)
    assert (usage.peak_increase, usage.exact) == (2 * GIB, True)


@pytest.mark.parametrize("page_sizes", [(), (20,)])
def test_the_level_outside_the_pools_is_never_too_low_and_is_right_unless_it_is_a_bound(page_sizes):
    rng, bounds = random.Random(0), set()

    def block(*, is_new):
        """Give whether it is a pool's, its size, and whether its allocation gets a record."""
        if page_sizes and rng.random() < 0.4:
            return True, page_sizes[0], is_new and rng.random() < 0.5
        return rng.random() < 0.5, rng.randint(1, 9), is_new

    for _ in range(2000):
        live = {address: block(is_new=False) for address in range(rng.randrange(3))}
        blocks, level = NewBlocks(), 0
        pooled = sum(size for is_pool, size, _ in live.values() if is_pool)
        for _ in range(3):
            events, before, returned, peak = [], pooled, 0, level
            for time in range(rng.randrange(6)):
                if (address := rng.randrange(5)) in live:
                    is_pool, size, is_recorded = live.pop(address)
                    size, returned = -size, returned + size * is_pool
                else:
                    is_pool, size, is_recorded = live[address] = block(is_new=True)
                if is_recorded or (size < 0 and rng.random() < 0.3):  # CUPTI reports some other frees too
                    events.append((time, address, size, 0, False))
                pooled += size * is_pool
                level += size * (is_recorded and not is_pool)
                peak = max(peak, level)
            found = blocks.add(np.array(events, BLOCK), Growth(before, pooled, returned, page_sizes))
            assert found.in_use >= level if found.bound else found.in_use == level, events
            assert found.peak >= peak if found.bound else found.peak == peak, events
            bounds.add(found.bound)
    assert bounds == {True, False}


def test_releasing_an_old_cache_does_not_hide_the_free_of_a_new_block(machine):
    machine.library.empty(2 * GIB)
    with track_memory() as usage:
        release_memory()
        scratch(machine, GIB)
    assert (usage.unpooled, usage.peak_increase, usage.exact) == (0, GIB, True)


def test_a_new_block_in_place_of_an_old_one_gives_only_a_bound(machine):
    _, old = machine.static_runtime.cudaMalloc(4 * GIB)
    with track_memory() as usage:
        machine.static_runtime.cudaFree(old)
        machine.static_runtime.cudaMalloc(4 * GIB)
    assert not usage.exact
    assert "at most +4.00 GiB by cudaMalloc, peak at most +4.00 GiB" in repr(usage)


def test_records_that_were_dropped_before_the_block_do_not_count(machine):
    machine.cupti.dropped = 3
    with track_memory() as usage:
        scratch(machine, GIB)
    assert (usage.pools_only, usage.exact) == ("", True)


@pytest.mark.parametrize("block", [partial(track_memory, lines=True), checked, profile])
def test_cupti_never_asks_for_a_buffer_inside_the_users_call(machine, block):
    settings = dict(machine.cupti.attributes)
    with block(), ThreadPoolExecutor() as pool:
        scratch(machine, GIB)
        machine.static_runtime.cudaDeviceSynchronize()
        pool.submit(scratch, machine, GIB).result()
    assert (machine.cupti.asked_inside_a_call, machine.cupti.attributes) == (0, settings)


def test_a_reset_by_the_users_code_loses_no_peak(machine):
    library, pool = machine.library, machine.library.device_pools[0]
    with track_memory() as usage:
        library.empty(GIB)
        library._counter.before_reset(0)
        pool.peak = pool.in_use
        library.empty(2**22)
    assert (usage.peak_increase, usage.exact) == (GIB, True)


def test_headroom_is_what_a_limit_leaves_and_never_a_graphs_pool(machine):
    machine.library.empty(6 * GIB)
    for details, headroom in [
        ({"limit": 10 * GIB}, 9 * GIB),
        ({"graph_pools": (("del g", 4 * GIB),)}, 75 * GIB - CONTEXT_BYTES),
    ]:
        machine.library.details = details
        with track_memory() as usage:
            machine.library.empty(GIB)
        assert usage.headroom == headroom


def test_headroom_is_unknown_where_the_peak_is(machine):
    machine.library.empty(6 * GIB)
    with track_memory(reset_peak=False) as usage:
        machine.library.empty(GIB)
    assert (usage.exact, usage.headroom) == (False, None)


def test_a_graphs_pool_has_its_own_row_and_cure(machine):
    machine.library.empty(6 * GIB)
    machine.library.details = {"graph_pools": (("del g", 6 * GIB),)}
    report = memory_report(namespace={})
    assert report.ledger.kind.tolist() == ["graph pools", "context and foreign"]
    assert "6.00 GiB is reserved for CUDA graphs: `del g` and then `%gpumem --release`" in repr(report)
    assert "only cached" not in repr(report)


def test_the_drivers_pool_counts_once_for_all_libraries_that_use_it(machine):
    machine.static_runtime.cudaMalloc(4 * GIB)
    machine.library.claimed_pools = [Pool(0, "CuPy async", 3 * GIB, GIB, is_driver_pool=True)]
    machine.import_library("PyTorch").claimed_pools = [Pool(0, "PyTorch", 3 * GIB, GIB, is_driver_pool=True)]
    report = memory_report(
        namespace={"c": Array(GIB, pool="CuPy async"), "t": Array(2 * GIB, pool="PyTorch")}
    )
    assert report.pools[["pool", "in_use", "unnamed"]].values.tolist() == [
        ["PyTorch and CuPy async", 3 * GIB, 0]
    ]
    assert report.ledger.bytes.tolist() == [3 * GIB, GIB, CONTEXT_BYTES]


def test_borrowed_memory_has_its_owners_size_though_no_variable_holds_the_owner(machine):
    machine.library.allocate(GIB)
    part = Array(512, pool="")
    machine.library.blocks = lambda device: [
        Allocation(0, part.facts.allocations[0].address - 1024, GIB, "CuPy")
    ]
    report = memory_report(namespace={"part": part})
    assert (report.variables.bytes.tolist(), report.pools.unnamed.tolist()) == ([GIB], [0])


def test_lines_count_their_runs_and_none_is_blank(machine, tmp_path):
    source = "def make(size):\n    return empty(size)\n"
    source += "for _ in range(7):\n    kept.append(\n        make(1024) and make(512)\n    )\n"
    (file := tmp_path / "cell.py").write_text(source)
    with track_memory(lines=True) as usage:
        exec(compile(source, file, "exec"), {"empty": machine.library.empty, "kept": []})
    rows = usage.lines[usage.lines.line < 7]
    assert dict(zip(rows.line, rows.runs, strict=True)) == {1: 1, 2: 14, 3: 7, 4: 7, 5: 7}
    assert "runs" in repr(usage)
