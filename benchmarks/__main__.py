"""Runs each benchmark in a process of its own, and prints one Markdown table with the hardware."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module, metadata

from benchmarks.harness import Row

SUITES = (
    *("extension", "memory", "timing", "models", "model_memory", "counters", "tuning"),
    *("checks", "kernels", "arrays", "monitor", "claims"),
)
PACKAGES = ("ipython", "pandas", "cupy-cuda12x", "cupy-cuda13x", "cuda-bindings", "torch", "jax", "triton")
ROW_MARK = "row: "


def nvidia_smi(query):
    command = ["nvidia-smi", query, "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    except (OSError, subprocess.CalledProcessError):
        return []


def gpus():
    return [line.replace(", ", ", driver ") for line in nvidia_smi("--query-gpu=name,driver_version")]


def machine():
    installed = {
        package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()
    }
    versions = [f"{name} {installed[name]}" for name in PACKAGES if name in installed]
    hardware = [*(gpus() or ["no GPU"]), f"{os.cpu_count()} CPU cores"]
    return f"{'; '.join(hardware)}. Python {platform.python_version()}, {', '.join(versions)}."


def chosen(selections):
    for selection in selections:
        suite, _, only = selection.partition(".")
        if suite not in SUITES:
            sys.exit(f"no suite is called {suite}; there are {', '.join(SUITES)}")
        found = {f"{suite}.{each.__name__}": each for each in import_module(f"benchmarks.{suite}").BENCHMARKS}
        if only and selection not in found:
            sys.exit(f"no benchmark is called {selection}; there are {', '.join(found)}")
        yield from [(selection, found[selection])] if only else found.items()


def rows_from_child(name, timeout):
    command = [sys.executable, "-u", "-m", "benchmarks", "--in-this-process", name]
    try:
        child = subprocess.run(command, capture_output=True, timeout=timeout)
        output, failure = child.stdout, child.returncode and f"exit status {child.returncode}"
        if failure:
            print(child.stderr.decode(errors="replace"), file=sys.stderr)
    except subprocess.TimeoutExpired as expired:
        output, failure = expired.stdout or b"", f"no answer in {timeout} s"
    for line in output.decode(errors="replace").splitlines():
        if line.startswith(ROW_MARK):
            yield Row(*json.loads(line.removeprefix(ROW_MARK)))
    if failure:
        yield Row(name, f"failed: {failure}", met=False)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=SUITES, metavar="SUITE[.BENCHMARK]")
    parser.add_argument("--timeout", type=int, default=300, help="seconds for each benchmark")
    parser.add_argument("--in-this-process", action="store_true", help="print raw rows; for profiling")
    options = parser.parse_args()
    benchmarks = dict(chosen(options.names))
    if options.in_this_process:
        for benchmark in benchmarks.values():
            for row in benchmark():
                print(ROW_MARK + json.dumps(row._replace(met=None if row.met is None else bool(row.met))))
        return 0

    has_gpu, missed = bool(gpus()), False

    def rows_of(name):
        if getattr(benchmarks[name], "needs_gpu", False) and not has_gpu:
            return [Row(name, "not run: needs a GPU")]
        began, rows = time.perf_counter(), list(rows_from_child(name, options.timeout))
        print(f"{name} took {time.perf_counter() - began:.0f} s", file=sys.stderr)
        return rows

    if others := nvidia_smi("--query-compute-apps=pid"):
        print(f"The machine is not quiet: a GPU is in use by process {', '.join(others)}.")
    print(f"{machine()}\n\n| Work | gpu_magics | Peers | Target | Met |\n|---|---|---|---|---|", flush=True)
    untimed = [name for name, benchmark in benchmarks.items() if getattr(benchmark, "only_counts", False)]
    with ThreadPoolExecutor(max(os.cpu_count() // 2, 1)) as pool:
        counted = dict(zip(untimed, pool.map(rows_of, untimed), strict=True))
    for name in benchmarks:
        for row in counted[name] if name in counted else rows_of(name):
            verdict = {None: "", True: "yes", False: "**no**"}[row.met]
            print(f"| {' | '.join([*row[:-1], verdict])} |", flush=True)
            missed |= row.met is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
