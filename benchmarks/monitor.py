"""What the live monitor costs, and how quickly a cluster and the viewer answer."""

import json
import pickle
import random
import statistics
import tracemalloc
from functools import partial
from itertools import pairwise

import numpy as np

import gpu_magics
from benchmarks.arrays import random_floats
from benchmarks.harness import Row, median_seconds, needs_gpu, only_counts, seconds
from gpu_magics.display.units import duration, size
from tests.memory.cluster.clusters import local_client
from tests.support.kernel import Kernel

GiB = 2**30
DAY = 86_400
# A loop's speed varies by more than 1% from one second to the next. So it is timed in stretches of about a
# millisecond. Those around each sample are compared with their neighbours, in which the monitor sleeps.
LAUNCHES = """
stretches, began = [], time.perf_counter()
while time.perf_counter() - began < 6:
    for _ in range(100):
        cp.add(x, x, x)
    stretches.append((time.perf_counter(), monitor._recording.sampled))
"""
NEAR = 10  # stretches on each side of a sample
# Every sample differs from the last, and so becomes a message.
GROWING = """
time.sleep(0.1)
held, began, cpu = [], time.perf_counter(), time.process_time()
for _ in range(15):
    held.append(cp.empty(2**24, "u1"))
    time.sleep(0.2)
share = (time.process_time() - cpu) / (time.perf_counter() - began)
"""


@needs_gpu
def launches():
    with Kernel() as kernel:
        kernel.run("import time, cupy as cp; x = cp.zeros(8); x += x")
        kernel.run("%gpumem --live -v monitor")
        kernel.run(LAUNCHES)
        times, sampled = zip(*kernel.get("stretches"), strict=True)
    lost = [
        2 * (times[i + NEAR] - times[i - NEAR]) - (times[i + 2 * NEAR] - times[i - 2 * NEAR])
        for i in range(2 * NEAR, len(times) - 2 * NEAR)
        if sampled[i] != sampled[i - 1]
    ]
    whole = times[-1] - times[0]
    slowdown, error = sum(lost) / whole, statistics.stdev(lost) * len(lost) ** 0.5 / whole
    plain = statistics.median(later - earlier for earlier, later in pairwise(times)) / 100
    yield Row(
        "A launch-bound loop with the monitor on",
        f"{slowdown:+.2%} ± {error:.2%}, lost round {len(lost)} samples",
        f"between samples, {duration(plain)} a launch",
        "1% slower or less",
        slowdown <= 0.01,
    )


@needs_gpu
def processor():
    def share(*, cached):
        prepare = "cp.empty(2**28, 'u1');" if cached else "cp.get_default_memory_pool().free_all_blocks()"
        kernel.run(f"held = None; {prepare}")
        kernel.run(GROWING)
        return kernel.get("share")

    with Kernel() as kernel:
        kernel.run("import time, cupy as cp")
        unwatched = share(cached=True)
        kernel.run("%gpumem --live")
        from_cache, from_driver = share(cached=True), share(cached=False)
    yield Row(
        "The kernel's CPU at the default rate, while the bytes in use change in every sample",
        f"{from_cache - unwatched:.2%} of a core more; {from_cache:.2%} with the cell's own",
        f"the same cell with no monitor {unwatched:.2%}",
        "1% or less",
        from_cache - unwatched <= 0.01,
    )
    yield Row(
        "The same when each change is a new `cudaMalloc`, whose own cost is included", f"{from_driver:.2%}"
    )


@only_counts
def day():
    from gpu_magics.host.notebook import CellRun
    from gpu_magics.memory.live.recording import Recording
    from gpu_magics.memory.live.samples import Figures, Sample, Source
    from gpu_magics.widgets.monitor import messages

    def message_bytes(recording, changed):
        content, buffers = messages.update(recording, 1, recording.sampled, changed)
        return len(json.dumps(content)) + sum(map(len, buffers))

    generator, began, source = random.Random(0), 1.8e9, Source("gpu", 0, "GPU", 80 * GiB)
    levels = [generator.randrange(70 * GiB) for _ in range(9973)]
    samples = [Sample([(source, Figures(level, 0, GiB, 0, None, level + GiB, 0.5))]) for level in levels]
    recording, sizes = Recording(began), []
    for step in range(DAY * 5):
        if step % 50 == 0:
            recording.start_cell(began + step / 5, CellRun(step // 50, f"{step:x>80}"))
        changed = recording.add(began + step / 5, samples[step % len(samples)])
        if step in (300, DAY * 5 - 50):
            sizes.append(message_bytes(recording, changed))
    packed = pickle.dumps(recording)
    tracemalloc.start()
    copy = pickle.loads(packed)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    yield Row(
        "A day of samples that all differ, and a cell every 10 s",
        f"{size(held)}; an update is {sizes[0]} B after a minute and {sizes[1]} B after the day",
        f"every sample kept, as float64: {size(DAY * 5 * 9 * 8)}",
        "10 MiB or less; message size independent of the history",
        held <= 10 * 2**20 and sizes[1] <= sizes[0] + 8 and copy.frame().in_use.max() == max(levels),
    )


def cluster():
    def rendered():
        report = gpu_magics.cluster_report(client, timeout=60)
        assert report.answered == 16
        return report._repr_html_()

    with local_client(16) as client:
        first, later = seconds(rendered), median_seconds(rendered, 5)
        bare = median_seconds(lambda: client.run(int), 5)
    yield Row(
        "A cluster report of 16 local workers, rendered",
        f"{duration(later)}; the first, in which the workers import it, {duration(first)}",
        f"an empty `client.run` {duration(bare)}",
        "1 s or less",
        max(first, later) <= 1,
    )


def many_gpus():
    from gpu_magics.memory.cluster.cluster_report import report_of
    from tests.widgets.monitor.made_up import many_workers

    readings = many_workers(1000)

    def rendered():
        report = report_of("", readings, ())
        return repr(report), report._repr_html_()

    ours, devices = median_seconds(rendered, 5), report_of("", readings, ()).devices
    yield Row(
        "Merging and rendering 1,000 made-up GPUs' rows, as HTML and text",
        duration(ours),
        f"pandas' `to_html` of the same rows {duration(median_seconds(devices.to_html, 5))}",
        "200 ms or less",
        ours <= 0.2,
    )


@needs_gpu
def viewer_moves():
    x = random_floats(2**32).reshape(2**16, 2**16)
    early, late = (7, 7), (65_000, 65_000)  # on the diagonal, so that `x.T` has them in the same places
    for row, column in early, late:
        x[row, column : column + 1].set(np.array([np.nan], "f4"))
    for name, array in ("x", x), ("x.T", x.T):
        shown, most = gpu_magics.view(array), slice(1, 2**16 - 1)
        moves = {
            "next NaN": (shown.next_nan, late),
            "previous NaN": (shown.previous_nan, early),
            "a zoom to nearly all of it": (partial(shown.zoom, most, most), early),
            "back to all of it": (shown.zoom, early),
        }
        times = {what: [] for what in moves}
        shown.first_nan()
        for _ in range(5):
            for what, (move, position) in moves.items():
                times[what].append(seconds(move))
                assert shown._body["position"] == position
        shown.close()
        medians = {what: statistics.median(each) for what, each in times.items()}
        yield Row(
            f"Moving in a view of `{name}`, 16 GiB of float32",
            ", ".join(f"{what} {duration(median)}" for what, median in medians.items()),
            target="150 ms or less",
            met=max(medians.values()) <= 0.15,
        )


BENCHMARKS = [launches, processor, day, cluster, many_gpus, viewer_moves]
