"""What people expect of any IPython extension."""

import subprocess
import sys

import pytest

from tests.support.child import environment
from tests.support.kernel import Kernel

FOOTPRINT = """
import sys, threading
def footprint():
    shell = get_ipython()
    monitoring = getattr(sys, "monitoring", None)
    magics = [name for table in shell.magics_manager.magics.values() for name in table]
    return {
        "events": {event: len(hooks) for event, hooks in shell.events.callbacks.items()},
        "magics": sorted(name for name in magics if "gpu" in name or "cuda" in name),
        "transformers": len(shell.input_transformers_post),
        "configurables": sum(type(each).__name__ == "GpuMagics" for each in shell.configurables),
        "completers": sorted(shell.strdispatchers["complete_command"].strs),
        "threads": sorted(thread.name for thread in threading.enumerate() if "gpu" in thread.name),
        "tracing": [repr(sys.gettrace()), monitoring and [monitoring.get_tool(tool) for tool in range(6)]],
    }
"""
EVERYTHING_ON = (
    "%gpumem --watch on\n%cudacheck --auto on\n%gpumem --live\nimport numpy\n%gpuview numpy.ones(3)"
)


def test_loading_imports_nothing_heavy(fresh_kernel):
    fresh_kernel.run("import sys")
    heavy = ["pandas", "numpy", "cupy", "torch", "jax", "pynvml", "cuda.bindings", "ipywidgets"]
    assert fresh_kernel.get(f"[name for name in {heavy} if name in sys.modules]") == []


def test_reloading_and_unloading_leave_nothing_behind():
    with Kernel(load=False) as kernel:
        kernel.run(FOOTPRINT)
        bare = kernel.get("footprint()")
        kernel.run("%load_ext gpu_magics")
        loaded = kernel.get("footprint()")
        kernel.run(EVERYTHING_ON)
        assert kernel.get("footprint()") != loaded != bare
        kernel.run("%reload_ext gpu_magics")
        assert kernel.get("footprint()") == loaded
        assert not kernel.run("pass").displays
        kernel.run(EVERYTHING_ON)
        kernel.run("%unload_ext gpu_magics")
        assert kernel.get("footprint()") == bare
        assert kernel.attempt("%gpumem").error == "UsageError"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("%gpumem --rel", "--release"),
        ("%gpumem --release o", "outputs"),
        ("%%cudatime --bench --fl", "--flush-l2"),
    ],
)
def test_tab_completes_flags(kernel, typed, offered):
    reply = kernel.client.complete(typed, reply=True, timeout=60)["content"]
    completed = [typed[: reply["cursor_start"]] + match for match in reply["matches"]]
    assert f"{typed.rpartition(' ')[0]} {offered}" in completed


def test_config_shows_and_changes_the_defaults(kernel):
    assert "live_interval" in kernel.run("%config GpuMagics").stdout
    kernel.run("%config GpuMagics.bench_budget = 0.25")
    assert kernel.run("%config GpuMagics.bench_budget").value == "0.25"


def test_beside_cupys_own_magics(fresh_kernel):
    fresh_kernel.run("%load_ext cupyx.profiler")
    assert fresh_kernel.run("%cudatime 6 * 7").value == "42"
    fresh_kernel.run("%unload_ext gpu_magics")
    assert fresh_kernel.get("get_ipython().find_line_magic('gpu_timeit') is not None")


RESULTS = [
    "%gpumem -v r",
    "%gpumem --brief -v r",
    "%gpumem --diff -v r",
    "%gpumem --release -v r",
    "%%gpumem --lines -v r\nx = 1",
    "%cudatime -v r x = 1",
    "%cudatime --bench -n 5 -v r x = 1",
    "%%cudatime --profile -v r\nx = 1",
    "%cudacheck -v r",
    "%cudacheck --explain 700 -v r",
    "%%cudacheck --nan -v r\nx = 1",
    "%gpuinfo -v r",
    "import gpu_magics, numpy\nr = gpu_magics.compare(numpy.ones(3), numpy.zeros(3))",
]


@pytest.mark.parametrize(
    "machine", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("gpu", "no_gpu")]
)
def test_results_survive_pickle(fresh_kernel, machine):
    fresh_kernel.run("import pickle" + ("\nimport cupy; held = cupy.ones(9)" if machine == "gpu" else ""))
    for source in RESULTS:
        fresh_kernel.run(source)
        fresh_kernel.run("copy = pickle.loads(pickle.dumps(r)); shown = (repr(r), r._repr_html_()); del r")
        assert fresh_kernel.get("(repr(copy), copy._repr_html_()) == shown"), source


def test_terminal_ipython_shows_text(tmp_path):
    script = tmp_path / "session.ipy"
    lines = [
        "%load_ext gpu_magics",
        "import numpy",
        "weights = numpy.ones(2**17)",
        "%gpumem",
        "%gpuview weights",
    ]
    script.write_text("\n".join([*lines, "%cudatime weights.sum()"]))
    command = [sys.executable, "-m", "IPython", "--no-banner", script]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(IPYTHONDIR=str(tmp_path)))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "131,072" in done.stdout or "131072" in done.stdout
    assert "<div" not in done.stdout
