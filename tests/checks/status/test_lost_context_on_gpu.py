"""After a fault that loses the context. Each story needs a kernel of its own, so all start at once."""

import pytest

from tests.checks.faulty_kernels import CUPY, TORCH, in_parallel
from tests.support.kernel import Kernel

pytestmark = pytest.mark.gpu
FAULT = "poke((1,), (32,), (x, FAR))"
PANEL = "The CUDA context is lost ("


def bad_embedding_index(kernel):
    kernel.run(TORCH)
    kernel.run("notes = [1, 2]\nrows = table(ids)")
    reply = kernel.attempt("%cudacheck")
    assert reply.message.startswith("cudaErrorAssert (710)")
    assert "restart the kernel; host variables can still be saved" in reply.message
    assert PANEL in reply.text
    assert "`ids`" in reply.text
    assert "`notes`" not in reply.text
    assert "ids" in kernel.run("%gpumem").text
    for cell in "%cudatime n = 1", "%gpuview ids", "%gpumem --release", "%gpuinfo", "%%gpumem\nn = 1":
        later = kernel.attempt(cell)
        shown = later.text + later.traceback + later.stderr
        print(cell, shown, sep="\n")
        assert later.status == "ok" or "restart" in shown.lower(), shown
        assert PANEL not in shown
    reply = kernel.attempt("%%cudacheck --sanitize\nids + 1")
    assert "`ids` cannot be sent" in reply.stderr


def auto_reports_once_under_the_guilty_cell(kernel):
    kernel.run(CUPY)
    kernel.run("%cudacheck --auto on")
    assert not kernel.run("y = x + 1").displays
    guilty, innocent = kernel.run(FAULT), kernel.run("n = 1")
    assert guilty.text.count("cudaErrorIllegalAddress (700)") == guilty.text.count(PANEL) == 1
    assert not innocent.displays


def the_panel_follows_a_librarys_own_error_once(kernel):
    kernel.run(CUPY)
    assert PANEL in kernel.attempt(f"{FAULT}\nx.get()").text
    assert not kernel.attempt("x.get()").displays


def an_earlier_fault_is_not_blamed_on_the_cell_and_the_panel_can_be_off(kernel):
    kernel.run(CUPY)
    kernel.run(f"%config GpuMagics.fatal_error_panel = False\n{FAULT}")
    reply = kernel.attempt("%%cudacheck\nran = True")
    assert "already pending" in reply.message
    assert not reply.displays
    assert kernel.get("(__import__('sys').last_value.line, 'ran' in globals())") == (None, False)


def a_librarys_fatal_error_becomes_the_cause(kernel):
    kernel.run(CUPY)
    reply = kernel.attempt(f"%%cudacheck\nn = 1\n{FAULT}; x.get()\nn = 2")
    assert reply.error == "CudaError"
    kernel.run("import sys; error = sys.last_value")
    assert kernel.get("(error.line, error.kernel, n, type(error.__cause__).__name__)") == (
        3, "poke", 1, "CUDARuntimeError",
    )  # fmt: skip


def a_fault_in_a_fast_loop_stops_at_once(kernel):
    kernel.run(CUPY)
    loop = "for i in range(50):\n    poke((1,), (32,), (x, FAR if i == 40 else 0))\n    x += 1"
    assert kernel.attempt(f"%%cudacheck\n{loop}").error == "CudaError"
    assert kernel.get("(i, __import__('sys').last_value.line, __import__('sys').last_value.kernel)") == (
        40, 3, "poke",
    )  # fmt: skip


def warn_and_debug_check_after_a_fault(kernel):
    kernel.run(f"{CUPY}\nimport gpu_magics as gm")
    reply = kernel.run(f"%%cudacheck --warn\n{FAULT}\nran = True")
    assert "cudaErrorIllegalAddress" in reply.text
    assert PANEL in reply.text
    assert kernel.get("ran")
    kernel.run("gm.debug_check()")
    assert kernel.attempt("gm.set_debug(True)\ngm.debug_check()").error == "CudaError"


def looking_starts_no_cuda(kernel):
    assert "has not used a GPU" in kernel.run("%cudacheck").text
    kernel.run("%cudacheck --auto on")
    assert "did not use a GPU" in kernel.run("%%cudacheck\nn = 1").text
    kernel.run("from cuda.bindings import driver")
    assert kernel.get("int(driver.cuCtxGetCurrent()[0])") == 3  # not initialised


STORIES = [
    bad_embedding_index,
    auto_reports_once_under_the_guilty_cell,
    the_panel_follows_a_librarys_own_error_once,
    an_earlier_fault_is_not_blamed_on_the_cell_and_the_panel_can_be_off,
    a_librarys_fatal_error_becomes_the_cause,
    a_fault_in_a_fast_loop_stops_at_once,
    warn_and_debug_check_after_a_fault,
    looking_starts_no_cuda,
]


def tell(story):
    with Kernel() as kernel:
        story(kernel)


@pytest.fixture(scope="module")
def endings():
    return dict(zip(STORIES, in_parallel(tell, STORIES), strict=True))


@pytest.mark.parametrize("story", STORIES, ids=lambda story: story.__name__)
def test_story(endings, story):
    assert endings[story].result() is None
