"""Copies, statistics, views and comparisons of arrays, beside the usual idioms."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import psutil

import gpu_magics
from benchmarks.harness import (
    Row,
    highest_during,
    median_seconds,
    medians_in_turns,
    needs_gpu,
    new_shell,
    only_counts,
    run_cell,
    seconds,
)
from gpu_magics.display.units import duration, size
from tests.arrays.compare.planted import DTYPES, KINDS, planted, spoiled, with_random_errors

MIB, GIB = 2**20, 2**30
IDIOM = "`pd.DataFrame(x.get(), copy=False)`"


def random_floats(count):
    """16 MiB of them, repeated by copies: CuPy's generator would first compile for seconds."""
    import cupy

    tile, x = cupy.asarray(np.random.default_rng(0).random(2**22, "f4")), cupy.empty(count, "f4")
    for start in range(0, x.nbytes, tile.nbytes):
        (x.data + start).copy_from_device(tile.data, tile.nbytes)
    return x


@needs_gpu
def large_frame():
    import cupy
    import cupyx
    import torch

    x = random_floats(GIB // 4)
    gpu_magics.to_frame(x[:10])
    process = psutil.Process()
    extra = highest_during(lambda: gpu_magics.to_frame(x), lambda: process.memory_info().rss) - GIB
    ours, idiom, default = medians_in_turns(
        lambda: gpu_magics.to_frame(x),
        lambda: pd.DataFrame(x.get(), copy=False),
        lambda: pd.DataFrame(x.get()),
        repeats=5,
    )
    yield Row(
        "`to_frame`, 1 GiB of float32, CuPy",
        f"{duration(ours)}, {idiom / ours:.1f}x faster",
        f"{IDIOM} {duration(idiom)}; without `copy=False` {duration(default)}",
        "6x faster",
        idiom / ours >= 6,
    )
    tensor = torch.from_dlpack(x).clone()
    from_torch, by_torch = medians_in_turns(
        lambda: gpu_magics.to_frame(tensor), lambda: pd.DataFrame(tensor.cpu().numpy(), copy=False), repeats=5
    )
    yield Row(
        "`to_frame`, 1 GiB of float32, PyTorch",
        f"{duration(from_torch)}, {idiom / from_torch:.1f}x faster than {IDIOM}",
        f"the same with `x.cpu().numpy()` {duration(by_torch)}",
        "6x faster",
        idiom / from_torch >= 6,
    )

    pinned = cupyx.empty_like_pinned(x)
    limit = median_seconds(lambda: x.get(out=pinned), 5)
    yield Row(
        "`to_frame`, 1 GiB: the gap to the limit",
        f"{duration(ours - limit)} over; faulting in a fresh GiB alone takes {duration(faulting_seconds())}",
        f"a copy into memory that is already pinned {duration(limit)}",
    )
    is_pinned = cupy.cuda.runtime.pointerGetAttributes(gpu_magics.to_frame(x).to_numpy().ctypes.data).type
    yield Row(
        "`to_frame`, 1 GiB: host memory beyond the frame",
        f"{size(extra)}; the frame is {'' if is_pinned else 'not '}pinned",
        target="128 MiB; none pinned in the frame",
        met=extra <= 128 * MIB and not is_pinned,
    )


def faulting_seconds():
    """One write to each page of a new array, on as many threads as `to_frame` uses."""
    from gpu_magics.arrays.reading.transfer import STAGING_BYTES, THREADS

    def touch():
        fresh = np.empty((GIB // STAGING_BYTES, STAGING_BYTES), np.uint8)
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(lambda part: part[::4096].fill(1), fresh))
        return fresh

    return median_seconds(touch, 3)


@needs_gpu
def small_frame():
    import cupy

    x, to_frame = cupy.asarray(np.arange(1000, dtype="f4")), gpu_magics.to_frame
    shell = new_shell()
    shell.user_ns.update({f"variable_{n}": cupy.empty(1) for n in range(50)})
    ours, idiom = medians_in_turns(
        lambda: to_frame(x), lambda: pd.DataFrame(x.get(), copy=False), repeats=2000
    )
    yield Row(
        "`to_frame`, 1,000 values, in a notebook with 50 variables",
        f"{duration(ours)}, {ours / idiom:.2f}x",
        f"{IDIOM} {duration(idiom)}",
        "100 µs at most",
        ours <= 100e-6,
    )


@needs_gpu
def describing():
    x = random_floats(GIB // 4)
    ours, total = medians_in_turns(lambda: gpu_magics.describe(x), lambda: float(x.sum()), repeats=51)
    yield Row(
        "`describe`, 1 GiB of float32",
        f"{duration(ours)}, {ours / total:.2f}x `x.sum()`",
        f"`x.sum()` {duration(total)}",
        "3x `x.sum()` at most",
        ours <= 3 * total,
    )


@needs_gpu
def viewing():
    import cupy

    shell = new_shell()
    x = random_floats(2**32).reshape(2**16, 2**16)
    x[60_000, 123:124].set(np.array([np.nan], "f4"))
    shell.user_ns.update(x=x, corner=x[60_000:60_300, :300])
    gpu_magics.memory_state()
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = gpu_magics.memory_state()[0]
    run_cell(shell, "%gpuview corner")  # compiles the kernels
    for expression in "x", "x.T":
        first = seconds(lambda cell=f"%gpuview -v shown {expression}": run_cell(shell, cell))
        shown = shell.user_ns["shown"]
        page = statistics.median(seconds(lambda n=n, v=shown: v.go_to(n * 3000, n * 2000)) for n in range(21))
        taken = before - gpu_magics.memory_state()[0]  # the pool keeps whatever it had to take
        yield Row(
            f"`%gpuview {expression}`, 16 GiB of float32 with one NaN",
            f"first view {duration(first)}, a page {duration(page)}, {size(taken)} of device memory",
            f"`repr(x)` of a sixteenth of it {duration(seconds(lambda: repr(x[:4096])))}",
            "150 ms, 10 ms, 16 MiB",
            first <= 0.15 and page <= 0.01 and taken <= 16 * MIB,
        )
    shell.run_line_magic("unload_ext", "gpu_magics")


@only_counts
def mismatch_patterns():
    named = [
        kind
        for kind in KINDS
        if all(
            gpu_magics.compare(actual, expected).pattern == words
            for actual, expected, words in (
                planted(kind, dtype, seed) for dtype in DTYPES for seed in range(5)
            )
        )
    ]
    yield Row(
        f"`compare`, planted kinds of mismatch, each in {len(DTYPES)} dtypes with 5 seeds",
        f"{len(named)} of {len(KINDS)} named rightly every time",
        target="each named rightly",
        met=len(named) == len(KINDS),
    )
    failed = claimed = 0
    for seed in range(5000):
        result = gpu_magics.compare(*with_random_errors(seed))
        failed, claimed = failed + (not result), claimed + bool(result.pattern)
    yield Row(
        "`compare`, random errors",
        f"a pattern in {claimed} of {failed:,} failed comparisons",
        target="none",
        met=not claimed,
    )


def device_pairs():
    """Yield a name, `actual`, `expected` and a part of the right pattern. Each array has 256 MiB."""
    import cupy

    expected = random_floats(2**26).reshape(2**13, 2**13)
    is_chosen = cupy.random.default_rng(0).random(expected.shape, "f4") < 0.01

    def changed(where):
        actual = expected.copy()
        actual[where] += 1 + expected.T[where]
        return actual

    yield "close", expected * np.float32(1 + 1e-6), expected, ""
    yield "one value wrong", changed(np.s_[5000:5001, 77]), expected, ""
    yield "1% random errors", changed(is_chosen), expected, ""
    yield "every value wrong at random", changed(np.s_[:]), expected, ""
    yield "the last column wrong", changed(np.s_[:, -1]), expected, "the last column"
    yield "every 32nd column wrong", changed(np.s_[:, ::32]), expected, "every 32nd"
    yield "a factor of 2", expected * 2, expected, "times 2"
    yield "shifted by one", cupy.roll(expected, 1), expected, "shifted by 1"
    yield "transposed", expected.T.copy(), expected, "transposed"


@needs_gpu
def comparing():
    import cupy

    for name, actual, expected, words in device_pairs():
        pool = cupy.cuda.MemoryPool()  # it keeps all that it takes
        with cupy.cuda.using_allocator(pool.malloc):
            before = cupy.cuda.runtime.memGetInfo()[0]
            result = gpu_magics.compare(actual, expected)
            taken = before - cupy.cuda.runtime.memGetInfo()[0]  # with the kernels' code
        assert bool(result) == (name == "close")
        assert words in result.pattern if words else not result.pattern
        calls = (
            partial(gpu_magics.compare, actual, expected),
            lambda a=actual, e=expected: bool(cupy.allclose(a, e)),
        )
        ours, peer = medians_in_turns(*calls, repeats=51)
        yield Row(
            f"`compare`, 256 MiB of float32 on the device, {name}",
            f"{duration(ours)}, {ours / peer:.1f}x; {size(max(taken, pool.total_bytes()))} of device memory",
            f"`cp.allclose` {duration(peer)}",
            "3x at most; 16 MiB",
            ours <= 3 * peer and taken <= 16 * MIB,
        )


def comparing_on_the_host():
    rng = np.random.default_rng(0)
    expected = rng.standard_normal((4096, 4096), "f4")
    cases = {
        "close": expected.copy(),
        "1% random errors": spoiled(rng, expected, rng.random(expected.shape) < 0.01),
        "the last column wrong": spoiled(rng, expected, np.s_[:, -1]),
        "transposed": expected.T.copy(),
    }
    for name, actual in cases.items():
        ours = median_seconds(partial(gpu_magics.compare, actual, expected), 3)
        peer = median_seconds(partial(np.allclose, actual, expected), 3)
        yield Row(
            f"`compare`, 64 MiB of float32 on the host, {name}",
            duration(ours),
            f"`np.allclose` {duration(peer)}",
        )


BENCHMARKS = [
    large_frame,
    small_frame,
    describing,
    viewing,
    comparing,
    mismatch_patterns,
    comparing_on_the_host,
]
