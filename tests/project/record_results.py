"""Pickles every kind of result with release 0.1.0, and writes down what each one held and showed.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/project/record_results.py tests/project/pickled

It writes one file. Without a GPU it also uses the stand-ins and recordings in that checkout's tests. Use the
oldest pandas that you can, because an older pandas may not read the frames of a newer one.
"""

import base64
import enum
import inspect
import json
import lzma
import os
import pickle
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

# Each cell leaves a result in `r`, or raises the error to record.
SETUP = """
import pathlib, numpy as np, gpu_magics as gm
%load_ext gpu_magics
xp = np
"""
HOST_CELLS = {
    "comparison": "r = gm.compare(np.array([[1, 2.5], [np.nan, 4]]), np.array([[1, 2], [3, 8.0]]))",
    "close comparison": "r = gm.compare(np.ones(3), np.ones(3))",
    "statistics": "r = gm.describe(np.array([0, 1e-9, np.nan, 7]))",
    "statistics of records": "r = gm.describe({'x': np.arange(4), 'y': np.ones(4)})",
    "loaded dump": "pathlib.Path('d.csv').write_text('0.1234567,2.0000000\\n')\nr = gm.load('d.csv')",
    "recorder": "r = gm.Recorder()\nr.add(np.arange(3), 'u')\nr.add(np.ones(2))",
    "status": "r = gm.explain(700)",
    "data type": "r = gm.compat.cuda_data_type('float32')",
    "failed call": "gm.check(2, 'cufft')",
    "bad value": "gm.release_memory('nothing')",
    "bad type": "gm.to_frame(object())",
    "too large": "gm.to_numpy(np.broadcast_to(np.ones(1), (2**50,)))",
    "unavailable": "gm.Profile().save('trace.json')",
    "error of the user's": "%%cudatime\nraise KeyError('mine')",
}
MEMORY_CELLS = {
    "memory report": "r = before = gm.memory_report('before')",
    "memory difference": "grown = [allocate(2**24), allocate(2**23)]\nr = gm.memory_report().since(before)",
    "memory state": "r = gm.memory_state()",
    "brief report": "%gpumem --brief -q -v r start",
    "release": "r = gm.release_memory('all')",
    "memory usage": "%%gpumem --lines -q -v r\nkept = allocate(2**25)\nallocate(2**26)\ndel kept",
}
TIMING_CELLS = {
    "timing": "%cudatime --name first --bytes 1e6 --flops 1e6 -q -v r work()",
    "benchmark": "r = base = gm.benchmark(work, name='base', params={'n': 8}, runs=24, bytes=1e6)",
    "benchmark with a baseline": "r = gm.benchmark(lambda: (work(), work()), runs=24, baseline=base)",
    "profile": "%%cudatime --profile -q -v r\nfor _ in range(3):\n    work()",
    "timings": "r = gm.timings(clear=True)",
}
OTHER_CELLS = {
    "device info": "r = gm.device_info()",
    "watch switch": "%gpumem --watch off -q -v r",
    "device check": "r = gm.check_device()",
    "warning": "%cudacheck --warn --library cublas -q -v r 13",
    "checked cell": "%%cudacheck --nan --warn -q -v r\np = xp.zeros(5)\nq = p / p",
}
GPU_SETUP = """
import cupy as xp
allocate = lambda size: xp.empty(size, 'u1')
weights = xp.ones(2**20, 'f4')
fill = xp.RawKernel('extern "C" __global__ void fill(float* x) { x[threadIdx.x] = 1; }', 'fill')
work = lambda: (weights * 2).get()
work()
"""
GPU_CELLS = {
    "device vector": "r = gm.DeviceVec([1, 2, 3], 'float')",
    "device comparison": "r = gm.compare(weights, weights * 2)",
    "overrun": "%%cudacheck --guard\ny = xp.zeros(100, 'f4')\nfill((1,), (128,), (y,))",
}
MEMORY_STAND_IN = """
import pytest
from gpu_magics.libraries.base import Pool
from tests.memory.machine import GIB, US, Array as allocate, Machine, card
patch = pytest.MonkeyPatch()
machine = Machine(patch)
machine.has(card(total=80 * GIB, used=30 * GIB, processes={US: 4 * GIB, 2**22 + 1: 25 * GIB}))
machine.start_cuda('GPU-aaaa', pools=[Pool(0, 'CuPy', 2 * GIB, GIB, plans=2**28)])
patch.setattr('gpu_magics.libraries.gate.wait_for', lambda contexts: True)
patch.setattr('gpu_magics.memory.release._why_some_stayed', lambda report: [])
weights = alias = allocate(GIB)
allocate(2**27)  # only the output history holds this one
"""
MORE_MEMORY_CELLS = {
    "changed ledger": """
machine.has(card(total=80 * GIB, used=32 * GIB, processes={US: 6 * GIB, 2**22 + 1: 25 * GIB}))
machine.library.taken = [Pool(0, 'CuPy', 4 * GIB, GIB)]
r = gm.memory_report('after').since(before)
""",
    "device info": """
with pytest.MonkeyPatch.context() as unstarted:
    unstarted.setattr('gpu_magics.cuda.driver.calls.started', lambda: False)
    r = gm.device_info()
""",
    "usage of a pool": """
from tests.memory.test_tracking import Allocator
pool = Allocator('PyTorch')
patch.setattr('gpu_magics.libraries.imported', lambda: [pool])
with gm.track_memory(lines=True) as r:
    pool.change(3, -1)
    pool.change(1)
""",
}
TIMING_STAND_IN = """
patch.undo()
machine.forget()
from tests.timing.stand_ins import two_gpus
gpus = two_gpus()
machine = gpus.__enter__()
work = lambda: machine.launch(1e-3)
"""
RECORDINGS_SETUP = """
gpus.__exit__(None, None, None)
from gpu_magics.memory.live.gauges import Absent
from tests.checks.test_sanitizer_logs import OVERRUN, report_of
from tests.monitor.test_merging import many_workers, report
from tests.timing.test_recorded_traces import replay
"""
RECORDED_CELLS = {
    "training profile": "r = replay('training')",
    "copy profile": "r = replay('download')",
    "sanitizer report": "r = report_of(pathlib.Path(), OVERRUN)",
    "sanitizer error": "raise r.error",
    "cluster report": "r = report(*many_workers(3), absent=[Absent('w9', 'did not answer')], label='all')",
    "device vector class": "r = gm.DeviceVec",
}
MACHINE_CELLS = MEMORY_CELLS | TIMING_CELLS | OTHER_CELLS
WITH_A_GPU = [("gpu", SETUP + GPU_SETUP, MACHINE_CELLS | GPU_CELLS)]
WITHOUT_A_GPU = [
    ("host", SETUP + "allocate = np.ones\nwork = np.ones(9).sum", HOST_CELLS | MACHINE_CELLS),
    ("stand-in", MEMORY_STAND_IN, MEMORY_CELLS | MORE_MEMORY_CELLS),
    ("stand-in", TIMING_STAND_IN, TIMING_CELLS),
    ("recorded", RECORDINGS_SETUP, RECORDED_CELLS),
]


def declared_attributes(kind):
    """Return the public fields and properties of a class."""
    fields = [*getattr(kind, "_fields", ()), *getattr(kind, "__dataclass_fields__", ())]
    members = inspect.getmembers_static(kind)
    properties = [name for name, member in members if isinstance(member, property | cached_property)]
    return [name for name in (*fields, *properties) if not name.startswith("_")]


def public_attributes(result):
    own = [name for name in getattr(result, "__dict__", ()) if not name.startswith("_")]
    return list(dict.fromkeys([*declared_attributes(type(result)), *own]))


def contents(value):
    """Return all that a user can read from `value`, in JSON's types."""
    kind = type(value)
    if isinstance(value, pd.DataFrame):
        columns = {str(name): contents(column.tolist()) for name, column in value.items()}
        return {"columns": columns, "index": contents(value.index.tolist()), "attrs": contents(value.attrs)}
    if isinstance(value, pd.Series):
        return contents(value.to_dict())
    if isinstance(value, np.ndarray | np.generic):
        return contents(value.tolist())
    if isinstance(value, enum.Enum):
        return [value.name, value.value]
    if isinstance(value, type):
        return value.__name__
    if kind.__name__ == "DeviceVec":
        return [str(value.dtype), contents(value.download())]
    if kind.__module__.startswith("gpu_magics"):
        attributes = {name: contents(getattr(value, name)) for name in public_attributes(value)}
        return {"class": f"{kind.__module__}.{kind.__name__}", "attributes": attributes}
    if isinstance(value, dict):
        return {str(key): contents(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [contents(item) for item in value]
    return value if value is None or isinstance(value, int | str) else repr(value)


def behaviour(result):
    """Return what the result's methods give."""
    found = {}
    if isinstance(result, BaseException):
        built_in = [kind.__name__ for kind in type(result).__mro__ if kind.__module__ == "builtins"]
        found["error"] = [built_in, contents(result.args)]
    if hasattr(type(result), "__bool__") and not isinstance(result, pd.Series | pd.DataFrame):
        found["truth"] = bool(result)
    if type(result).__name__ == "Recorder":
        found["frame"] = contents(result.to_frame())
    if type(result).__name__ == "MemoryReport":
        found["change"] = result.since(result).delta
    if type(result).__name__ == "Profile" and result.busy:
        with tempfile.TemporaryDirectory() as folder:
            events = json.loads(result.save(Path(folder, "trace.json")).read_bytes())["traceEvents"]
        found["saved durations"] = contents(sorted(event["dur"] for event in events if "dur" in event))
    return found


def displays(result):
    has_html = hasattr(type(result), "_repr_html_")
    text = str(result) if isinstance(result, BaseException) else repr(result)
    return {"text": text, "html": result._repr_html_() if has_html else ""}


def record(result):
    """A result keeps frames and display blocks once it has been used, so it is pickled before and after."""
    unused = pickle.dumps(result)
    seen = {"contents": contents(result), "behaviour": behaviour(result), "displays": displays(result)}
    pickles = {"unused": unused, "used": pickle.dumps(result)}
    return seen | {"pickles": {when: base64.b64encode(data).decode() for when, data in pickles.items()}}


def run(stages):
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    results = {}
    for stage, setup, cells in stages:
        shell.run_cell(setup, store_history=True).raise_error()
        for name, source in cells.items():
            with capture_output():
                error = shell.run_cell(source, store_history=True).error_in_exec
            result = shell.user_ns["r"] if error is None else error
            results[f"{stage} {name}"] = record(result)
            print(f"{stage} {name}: {type(result).__name__} {'' if error is None else str(error)[:80]!r}")
    return results


def main(folder):
    import gpu_magics
    from gpu_magics.cuda import devices

    assert gpu_magics.Timing.__module__ == "gpu_magics.timing.measure", "put the release on PYTHONPATH"
    machine, stages = ("gpu", WITH_A_GPU) if devices.visible() else ("no-gpu", WITHOUT_A_GPU)
    pd.set_option("mode.string_storage", "python")  # so that reading the frames needs no pyarrow
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["IPYTHONDIR"] = scratch
        sys.path[:] = [str(Path(entry).resolve()) for entry in sys.path]
        os.chdir(scratch)
        recording = {"pandas": pd.__version__, "results": run(stages)}
        (folder / f"0.1.0-{machine}.json.xz").write_bytes(lzma.compress(json.dumps(recording).encode()))
        os.chdir(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
