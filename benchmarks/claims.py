"""Whether the figures and verdicts hold on real programs, and whether those run as before afterwards."""

import shutil
import statistics
from concurrent.futures import ThreadPoolExecutor

import gpu_magics
from benchmarks import ncu
from benchmarks.harness import Row, needs_gpu, only_counts
from gpu_magics.display.units import duration, size
from tests.gallery import oracles
from tests.gallery.programs import llama_loop, stencil, transpose
from tests.soak import disturbances
from tests.support.kernel import Kernel

BLOCKS = [(64, 1), (32, 4), (128, 2), (16, 16), (256, 1), (64, 8), (32, 32), (256, 4)]
UNDER_NCU = """
from benchmarks.claims import launchers
for launch in launchers().values():
    for _ in range(3):
        launch()
"""
STEPS = """
def step_seconds():
    began = time.perf_counter()
    exec(step_code, globals())
    return time.perf_counter() - began
def device_bytes():
    ledger = gm.memory_report(namespace={}).ledger
    return [int(ledger.bytes[ledger.kind == kind].sum()) for kind in ("tracing", "context and foreign")]
"""
TRACES = """
for block in [gm.profile, gm.checked] * 150 + [gm.track_memory]:
    with block():
        tokens + 1
"""


def launchers():
    def launcher(variables, **changes):
        code, variables = stencil().code("cell"), variables | changes
        return lambda: exec(code, variables)

    shared, found = stencil().start(), {}
    for x, y in BLOCKS:
        found[f"stencil, blocks of {x} × {y}"] = launcher(shared, block=(x, y), grid=(8192 // x, 8192 // y))
    return found | {
        f"{kind} transpose": launcher(transpose(kind).start()) for kind in ("naive", "tiled", "padded")
    }


@needs_gpu
def block_shapes():
    by_ncu = ncu.median_seconds(UNDER_NCU, "stencil|transpose", 3) if shutil.which("ncu") else None
    for number, (name, launch) in enumerate(launchers().items()):
        theirs = {"events": oracles.seconds_in_a_graph(launch)} | ({"ncu": by_ncu[number]} if by_ncu else {})
        busy = gpu_magics.benchmark(launch).busy
        with gpu_magics.profile() as p:
            launch()
        highest, is_marked = p.kernels.total[0], "marked ≤" in repr(p)
        lowest = highest - p.kernels.trace_error[0] * is_marked
        margins = [(each - max(0.01 * each, 2e-6), each + max(0.01 * each, 2e-6)) for each in theirs.values()]
        profiled = f"`--profile` {'≤ ' if is_marked else ''}{highest * 1e6:.1f}"
        yield Row(
            f"Busy time of the {name}, µs",
            f"`--bench` {busy * 1e6:.1f}; {profiled}",
            "; ".join(f"{oracle} {seconds * 1e6:.1f}" for oracle, seconds in theirs.items()),
            "within 1% or 2 µs of each; a profile may be marked instead",
            all(low <= busy <= high and lowest <= high and highest >= low for low, high in margins),
        )


@needs_gpu
def verdicts():
    from tests.gallery.verdicts import measure

    cases, peaks = measure()
    for case in cases:
        plain = f"untraced {case.plain_share:.0%} busy in {duration(case.plain_elapsed)}"
        yield Row(
            f"The verdict on {case.name}", str(case.verdict), plain, "no contradiction", not case.contradicts
        )
    withheld = sum(case.is_withheld for case in cases)
    yield Row(
        "Verdicts withheld", f"{withheld} of {len(cases)}", "", "one in five", 5 * withheld <= len(cases)
    )
    for name, ours, exact, theirs in peaks:
        found = f"{ours:,} B, {'exact' if exact else 'not marked exact'}"
        yield Row(
            f"The peak of {name}", found, f"{theirs:,} B", "equal if exact", ours == theirs or not exact
        )


@needs_gpu
def many_traces():
    """A host's speed drifts by more than 3%, so a second process that is never traced takes turns with it."""
    program = llama_loop(batch=2, steps=1)

    def start(kernel):
        kernel.run(f"import time, gpu_magics as gm\n{program.setup}\n{program.cell}\n{STEPS}")
        kernel.run(f"step_code = compile({program.cell!r}.rpartition('\\n')[0], 'step', 'exec')")

    def ratio():
        return statistics.median(
            traced.get("step_seconds()") / other.get("step_seconds()") for _ in range(50)
        )

    with Kernel() as traced, Kernel() as other, ThreadPoolExecutor() as pool:
        list(pool.map(start, (traced, other)))
        before, (_, rest) = ratio(), traced.get("device_bytes()")
        traced.run(TRACES)
        change, (tracing, rest_after) = ratio() / before - 1, traced.get("device_bytes()")
    yield Row(
        "A host-bound Llama step after 300 traces", f"{change:+.1%}", "", "within 3%", abs(change) <= 0.03
    )
    grown = f"the process grew by {size(tracing + rest_after - rest)} outside the pools"
    yield Row("The ledger's row for tracing after those", size(tracing), grown)


@needs_gpu
@only_counts
def interrupts_and_forks():
    def disturb(magic):
        with Kernel() as kernel:
            disturbances.set_up(kernel, gpu=True)
            lost = disturbances.lost_interrupts(kernel, magic, 200)
            failed = disturbances.failed_forks(kernel, magic, 200)
        outcome = " ".join([f"{len(lost)} lost; {failed} children hung or had a hook", *map(repr, lost)])
        return Row(f"200 interrupts and 200 forks under `{magic}`", outcome, "", "none", not (lost or failed))

    with ThreadPoolExecutor(len(disturbances.MAGICS)) as pool:
        yield from pool.map(disturb, disturbances.MAGICS)


BENCHMARKS = [block_shapes, verdicts, many_traces, interrupts_and_forks]
