"""Peaks, against stand-in allocators whose true peaks are known."""

import threading
import time
from contextlib import closing

import pytest

from gpu_magics import track_memory, watch_memory
from gpu_magics.memory.tracking.gauge import SAMPLE_SECONDS
from gpu_magics.memory.tracking.watch import Watch
from tests.stand_in.nvml import GIB, US, card


def change(library, *steps):
    """Allocate, or free, so many GiB in each step."""
    for step in steps:
        (library.allocate if step > 0 else library.free)(abs(step) * GIB)


@pytest.fixture
def pools(machine):
    """Two libraries, on a GPU that has 10 GiB free when the block ends."""
    machine.has(card(total=80 * GIB, used=70 * GIB, processes={}))
    machine.start_cuda("GPU-aaaa")
    machine.libraries.clear()
    machine.import_library("PyTorch")
    machine.import_library("CuPy")
    return machine.libraries


def figures(usage):
    return [count / GIB for count in (usage.start, usage.delta, usage.peak, usage.peak_increase)], usage.exact


def test_blocks_nest_below_an_earlier_peak(pools):
    torch, other = pools
    change(torch, 9, -8)
    change(other, 5, -5)
    with track_memory() as outer:
        change(torch, 4, -4)
        with track_memory() as inner:
            change(torch, 2, -1)
    assert figures(outer) == ([1, 1, 5, 4], True)
    assert figures(inner) == ([1, 1, 3, 2], True)
    assert outer.headroom == (10 + 9 - 5) * GIB  # its own cache is room, and the other library's is not
    assert repr(outer).startswith("GPU memory in use: +1.00 GiB, peak +4.00 GiB.")


def test_without_a_reset_a_lower_peak_is_only_sampled(pools):
    torch, _ = pools
    change(torch, 9, -9)
    with track_memory(reset_peak=False) as usage:
        change(torch, 4, -3)
    assert not usage.exact
    assert "peak at least +" in repr(usage)
    assert "The peak of PyTorch was only sampled" in repr(usage)
    assert torch.device_pools[0].peak == 9 * GIB


def test_two_libraries_give_a_bound(pools):
    with track_memory() as whole:
        change(pools[0], 4, -4)
        change(pools[1], 3, -3)
    assert figures(whole) == ([0, 0, 7, 7], False)
    assert "peak at most +7.00 GiB" in repr(whole)


def test_lines_tell_two_libraries_apart(pools):
    with track_memory(lines=True) as usage:
        change(pools[0], 4, -4)
        for _ in range(2):
            change(pools[1], 2, -1)
    assert figures(usage) == ([0, 2, 4, 4], True)
    assert usage.lines.delta.sum() == usage.delta


def test_a_block_that_raises_is_measured_and_leaves_no_thread(pools):
    def fail():
        change(pools[0], 3, -3)
        raise KeyError

    with pytest.raises(KeyError), track_memory() as usage:
        fail()
    assert usage.peak_increase == 3 * GIB
    assert "gpu_magics sampler" not in [thread.name for thread in threading.enumerate()]


def test_a_peak_that_no_meter_sees_is_sampled(pools, monkeypatch):
    sampled = threading.Semaphore(0)
    read = pools[0].pools
    monkeypatch.setattr(pools[0], "peak_meter", lambda may_reset: None)
    with track_memory() as usage:
        change(pools[0], 3)
        monkeypatch.setattr(pools[0], "pools", lambda contexts: sampled.release() or read(contexts))
        assert all(sampled.acquire(timeout=10) for _ in range(2))
        change(pools[0], -3)
    assert figures(usage) == ([0, 0, 3, 3], False)


def test_figures_are_refused_until_the_block_ends(pools):
    with track_memory() as usage, pytest.raises(RuntimeError, match="once its block has ended"):
        print(usage.peak)


def test_a_foreign_allocation_shows_between_two_quick_readings(machine, pools):
    gpu = card(total=80 * GIB, used=GIB, processes={US: GIB})
    machine.has(gpu)
    machine.start_cuda()
    with track_memory() as usage:
        gpu |= card(total=80 * GIB, used=3 * GIB, processes={US: 3 * GIB})
    assert (usage.outside, usage.delta) == (2 * GIB, 0)


def watched(watch, library, *steps):
    watch.begin()
    change(library, *steps)
    usage = watch.end().usage
    assert not usage.exact  # a watch does not see cudaMalloc
    return figures(usage)[0], not usage.span.qualifier


def test_a_watched_cell_is_not_charged_with_what_came_before_it(pools):
    with closing(Watch()) as watch:
        assert watched(watch, pools[0], 2, -1) == ([0, 1, 2, 2], True)
        change(pools[0], 3, -2)
        assert watched(watch, pools[0]) == ([2, 0, 2, 0], True)


def test_a_script_gets_a_line_for_each_step_until_the_watch_is_closed(pools, capsys):
    with closing(watch_memory()) as watch:
        for _ in range(2):
            with watch.step():
                change(pools[0], 3, -2)
    assert capsys.readouterr().out.splitlines() == [
        "GPU memory: +1.00 GiB, peak +3.00 GiB (pools only); 1.00 GiB in use.",
        "GPU memory: +1.00 GiB, peak +3.00 GiB (pools only); 2.00 GiB in use "
        "(+2.00 GiB since watching began).",
    ]
    with pytest.raises(ValueError, match="this watch is closed"), watch.step():
        pass
    assert "gpu_magics sampler" not in [thread.name for thread in threading.enumerate()]


def test_a_watch_meters_a_library_that_was_imported_later(pools):
    late = pools.pop()
    with closing(Watch()) as watch:
        watched(watch, pools[0])
        pools.append(late)
        assert watched(watch, late, 4, -4) == ([0, 0, 4, 4], True)


def test_a_watch_takes_no_samples_between_cells(pools, monkeypatch):
    asked = []
    with closing(Watch()) as watch:
        watched(watch, pools[0])
        monkeypatch.setattr(pools[0], "pools", lambda contexts: asked.append(contexts) or [])
        time.sleep(10 * SAMPLE_SECONDS)
    assert len(asked) <= 2  # one sample may have been under way
