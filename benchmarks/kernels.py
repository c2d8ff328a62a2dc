"""`%%cudacode`, and the checks of a kernel's arguments."""

import itertools
import os
import statistics
import tempfile
import timeit
import warnings
from contextlib import contextmanager
from functools import partial

from benchmarks.harness import Row, median_seconds, needs_gpu, new_shell, only_counts, run_cell, seconds
from gpu_magics.display.units import duration
from tests.cpp.launching import corpus

ADD = """extern "C" __global__ void add(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i] + VERSION;
}"""


@contextmanager
def empty_caches():
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(GPU_MAGICS_CACHE_DIR=folder, CUPY_CACHE_DIR=folder, CUDA_CACHE_PATH=folder)
        yield


@needs_gpu
def compiling():
    """Each time is from the start of the cell until the kernel's first launch is queued."""
    with empty_caches():
        shell, versions = new_shell(), itertools.count()
        run_cell(shell, "import cupy; x = cupy.empty(256, 'f4')")

        def ours(version):
            run_cell(shell, f"%%cudacode\n{ADD.replace('VERSION', str(version))}")
            run_cell(shell, "add[1, 256](x, x, x, 256)")

        def theirs():
            run_cell(shell, f"raw = cupy.RawKernel({ADD.replace('VERSION', str(next(versions)))!r}, 'add')")
            run_cell(shell, "raw((1,), (256,), (x, x, x, 256))")

        first = seconds(lambda: ours(next(versions)))
        new, raw = median_seconds(lambda: ours(next(versions))), median_seconds(theirs)
        cached = median_seconds(lambda: ours(0))
    work = "A small kernel, from the cell to its first launch"
    peer = f"`RawKernel`, which learns no types, {duration(raw)}"
    yield Row(f"{work}: the first in a process", duration(first), target="0.5 s", met=first <= 0.5)
    yield Row(f"{work}: after an edit", duration(new), peer, "0.5 s", new <= 0.5)
    yield Row(f"{work}: cached", duration(cached), target="50 ms", met=cached <= 0.05)


@needs_gpu
def launching():
    import cupy

    from gpu_magics import compile_cuda

    source = ADD.replace("VERSION", "0")
    add, raw = compile_cuda(source).add, cupy.RawKernel(source, "add")
    a, b, c = (cupy.zeros(256, "f4") for _ in range(3))
    calls = lambda: add[1, 256](a, b, c, 256), lambda: raw((1,), (256,), (a, b, c, 256))
    # They take turns, in runs that are too short to fill the launch queue.
    wait = cupy.cuda.runtime.deviceSynchronize
    runs = [[timeit.timeit(call, wait, number=500) / 500 for call in calls] for _ in range(41)]
    ours, theirs = map(statistics.median, zip(*runs, strict=True))
    yield Row(
        "A typed launch with three CuPy arrays: host time",
        f"{ours / theirs:.2f}x ({duration(ours)})",
        f"`RawKernel` {duration(theirs)}",
        "2x",
        ours <= 2 * theirs,
    )


def message_of(call):
    try:
        call()
    except (TypeError, ValueError, RuntimeError) as error:
        return str(error)
    return ""


def under_check(kernel, *arguments, **options):
    from gpu_magics import checked

    with checked() as report:
        kernel(*arguments, **options)
    return report


@needs_gpu
@only_counts
def mistakes():
    import cupy

    from gpu_magics import compile_cuda

    code, module = compile_cuda(corpus.SOURCE_OF_MISTAKES), cupy.RawModule(code=corpus.SOURCE_OF_MISTAKES)
    names, typed, raw = corpus.cupy_namespace(), [], []
    for case in corpus.MISTAKES.values():
        arguments = corpus.arguments(case.arguments, names)
        if case.typed:
            launch = code[case.kernel][case.grid, case.block, 0, case.shared]
            typed.append(case.typed in message_of(partial(launch, *arguments)))
        launch = partial(under_check, module.get_function(case.kernel), case.grid, case.block)
        raw.append(case.raw in message_of(partial(launch, arguments, shared_mem=case.shared)))
    ran = code.get_variable("launches")[0], cupy.ndarray(1, "i4", module.get_global("launches")).item()
    for way, named, threads in zip(
        ("`%%cudacode`", "`RawKernel` under `%%cudacheck`"), (typed, raw), ran, strict=True
    ):
        yield Row(
            f"{len(named)} planted mistakes in arguments and launch shape, {way}",
            f"{sum(named)} named; {threads} threads ran",
            target="each named, with nothing launched",
            met=all(named) and not threads,
        )


@needs_gpu
@only_counts
def false_alarms():
    import cupy

    from gpu_magics import compile_cuda

    code, kernels = compile_cuda(corpus.source_of_correct()), corpus.raw_kernels()
    names, out = corpus.cupy_namespace(), cupy.zeros(1)
    warnings.filterwarnings("error", ".*not contiguous")

    def typed(name, arguments):
        corpus.typed_kernel(code, name)[1, 1](*arguments)

    def raw(name, arguments):
        report = under_check(kernels[name], (1,), (1,), arguments)
        if report.tone != "good" or len(report.notes) != 1:  # its one note says that the kernel was checked
            raise RuntimeError(report)

    for way, launch in ("`%%cudacode`", typed), ("`RawKernel` under `%%cudacheck`", raw):
        alarms = right = 0
        for name, case in corpus.CORRECT.items():
            out.fill(0)
            alarms += bool(message_of(partial(launch, name, (out, *corpus.arguments(case.arguments, names)))))
            right += out.item() == case.expected
        yield Row(
            f"{len(corpus.CORRECT)} correct kernels of varied signatures, {way}",
            f"{alarms} false alarms; {right} right results",
            target="no false alarm",
            met=not alarms and right == len(corpus.CORRECT),
        )


BENCHMARKS = [compiling, launching, mistakes, false_alarms]
