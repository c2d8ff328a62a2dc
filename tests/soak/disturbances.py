"""Interrupts and forks under each cell magic, in a real kernel, for the tests and the benchmarks."""

import random

MAGICS = [
    *("%%cudatime", "%%cudatime --bench -n 5", "%%cudatime --profile", "%%gpumem", "%%gpumem --lines"),
    *("%%cudacheck", "%%cudacheck --nan", "%%cudacheck --guard"),
]
SET_UP = """
import multiprocessing, os, signal, sys, threading, time
import {array_module} as xp
x = xp.ones(1000, "f4")
(x * 2).sum()

def hooks():
    tools = [sys.monitoring.get_tool(tool) for tool in range(6)] if hasattr(sys, "monitoring") else []
    handlers = type(signal.getsignal(signal.SIGINT)), sys.unraisablehook
    return sys.gettrace(), tools, handlers, sys.stdout.write.__qualname__

def child():
    total = 0
    for n in range(20):
        total += n
    os._exit(0 if total == 190 and hooks() == plain_hooks else 1)

plain_hooks = hooks()
"""
# Under --bench, the interrupt comes in one of the five runs, traced or not.
INTERRUPTED = """{magic}
runs += 1
if runs == {run}:
    threading.Timer({delay}, os.kill, (os.getpid(), signal.SIGINT)).start()
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline:
        y = x * 2
"""
FORKING = """{magic}
for _ in range({count}):
    y = x * 2
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(20)
    endings.append(process.exitcode)
    process.kill()
"""


def set_up(kernel, *, gpu):
    kernel.run("%xmode Plain")
    kernel.run(SET_UP.format(array_module="cupy" if gpu else "numpy"))


def lost_interrupts(kernel, magic, count):
    """Describe each cell that did not end in a KeyboardInterrupt."""
    rng, lost = random.Random(0), []
    for _ in range(count):
        kernel.run("runs = 0")
        run, delay = rng.randint(1, 5 if "--bench" in magic else 1), rng.uniform(0.003, 0.02)
        reply = kernel.attempt(INTERRUPTED.format(magic=magic, run=run, delay=delay))
        if reply.error != "KeyboardInterrupt":
            lost.append(f"{reply.error}: {reply.traceback} {reply.stderr}")
    assert kernel.get("hooks() == plain_hooks")
    return lost


def failed_forks(kernel, magic, count):
    """Count the children that hung, crashed or had one of our hooks."""
    kernel.run("endings = []")
    kernel.run(FORKING.format(magic=magic, count=count // 5 if "--bench" in magic else count), timeout=240)
    endings = kernel.get("endings")
    assert len(endings) == count
    return count - endings.count(0)
