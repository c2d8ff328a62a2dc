"""Runs random cells, and on a GPU the gallery. It fails on a hang, a crash, a leftover or growing memory."""

import argparse
import random
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.conftest import why_no_gpu
from tests.gallery.programs import PROGRAMS
from tests.soak.cells import LINES, SLOW_WRAPPERS, WORK, WRAPPERS, Cell, random_cell, run
from tests.soak.gallery import soak_program
from tests.support.kernel import Kernel

MIB = 2**20
ALLOWED_GROWTH = 32 * MIB  # IPython's own input history and the allocator's noise fit in this
UNEXPLAINED_DEVICE_BYTES = 80 * MIB
PROGRAMS_AT_ONCE = 7
# In its usual mode IPython keeps the parsed source behind every traceback, which would hide a leak of ours.
SET_UP = """
%xmode Plain
import asyncio, time, gpu_magics as gm
from tests.soak.inside import Work
work = Work({gpu})
"""
AFRESH = "x = work.array(1000)\n%gpumem --live -v monitor"
TIDY = """
%reload_ext gpu_magics
x = y = w = kept = frame = monitor = viewer = None
%gpumem -q --release all
"""


def checkpoint(kernel):
    kernel.run(TIDY)
    state = kernel.get("work.left_over()")
    kernel.run(AFRESH)
    return state


def soak(cells, seed):
    """Returns what is wrong, a sentence each."""
    rng, endings, resident, wrong = random.Random(seed), Counter(), [], []
    with Kernel() as kernel:
        kernel.run(SET_UP.format(gpu=not why_no_gpu()))
        kernel.run(AFRESH)
        # Once through everything, so that imports and compiled kernels are in the first count.
        body = "\n".join(WORK).format(size=100_000)
        for source in [*LINES, *(f"{wrapper}\n{body}" for wrapper in WRAPPERS + SLOW_WRAPPERS)]:
            run(kernel, Cell(source))
        first, _ = checkpoint(kernel)
        print(f"At the start: {first}")
        for done in range(1, cells + 1):
            endings[run(kernel, random_cell(rng)) or "ok"] += 1
            if done % max(cells // 5, 1) == 0:
                state, size = checkpoint(kernel)
                if "device bytes" in state:
                    grown = sum(state["device bytes"]) - sum(first["device bytes"])
                    print(f"{grown / MIB:.0f} MiB of the device is not in the ledger's row for tracing")
                    if grown <= UNEXPLAINED_DEVICE_BYTES:
                        state["device bytes"] = first["device bytes"]
                resident.append(size)
                changes = [
                    f"{key}: {first[key]} became {now}" for key, now in state.items() if now != first[key]
                ]
                wrong += [f"After {done} cells, {change}" for change in changes]
                verdict = "; ".join(changes) or "nothing left over"
                print(f"{done} cells: {size / MIB:.1f} MiB resident; {verdict}")
    print(f"Endings: {dict(endings)}")
    growth = resident[-1] - resident[0]
    return wrong + [f"Host memory grew by {growth / MIB:.1f} MiB"] * (growth > ALLOWED_GROWTH)


def soak_gallery(names, rounds, seed):
    def one(name):
        try:
            wrong = soak_program(PROGRAMS[name], rounds, seed, gpu=True)
        except Exception:  # the other programs go on
            wrong = [traceback.format_exc()]
        print(f"{name}: {'; '.join(wrong) or 'nothing left over'}")
        return [f"In {name}, {each}" for each in wrong]

    with ThreadPoolExecutor(PROGRAMS_AT_ONCE) as pool:
        return [sentence for wrong in pool.map(one, names) for sentence in wrong]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--cells", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--programs", nargs="*", choices=PROGRAMS, default=[] if why_no_gpu() else list(PROGRAMS)
    )
    parser.add_argument("--rounds", type=int, default=12, help="for each program; a round is two cells")
    options = parser.parse_args()
    wrong = soak(options.cells, options.seed) if options.cells else []
    wrong += soak_gallery(options.programs, options.rounds, options.seed)
    raise SystemExit("\n".join(wrong) or None)
