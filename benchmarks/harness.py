"""What a suite needs. A suite is a module with `BENCHMARKS`: functions that each yield rows."""

import statistics
import threading
import time
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: str
    peers: str = ""
    target: str = ""
    met: bool | None = None  # None where there is no target


def needs_gpu(benchmark):
    benchmark.needs_gpu = True
    return benchmark


def only_counts(benchmark):
    """Mark a benchmark that times nothing. These run side by side, before the others."""
    benchmark.only_counts = True
    return benchmark


def seconds(function):
    began = time.perf_counter()
    result = function()  # freeing it is not part of the work
    ended = time.perf_counter()
    del result
    return ended - began


def median_seconds(function, repeats=9):
    """The median wall time, after one call to warm up."""
    return medians_in_turns(function, repeats=repeats)[0]


def medians_in_turns(*functions, repeats=9):
    """The median wall time of each. They take turns, so each runs as often, and meets the same drift."""
    for function in functions:
        function()
    rounds = [[seconds(function) for function in functions] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def highest_during(work, level, every=0.001):
    """How far `level()` rose above its start while `work` ran, sampled `every` so many seconds."""
    start = highest = level()
    done = threading.Event()

    def watch():
        nonlocal highest
        while not done.wait(every):
            highest = max(highest, level())

    watcher = threading.Thread(target=watch)
    watcher.start()
    result = work()
    done.set()
    watcher.join()
    highest = max(highest, level())
    del result
    return highest - start


def new_shell(*, load=True):
    """An IPython shell in this process that formats HTML and text as a kernel does, and prints neither."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.display_formatter.active_types = shell.display_formatter.format_types
    shell.display_pub.publish = lambda *args, **kwargs: None
    if load:
        shell.run_line_magic("load_ext", "gpu_magics")
    return shell


def run_cell(shell, source):
    shell.run_cell(source, store_history=True).raise_error()
