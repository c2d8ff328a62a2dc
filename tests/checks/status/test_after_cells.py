"""The automatic check and the lost context's panel, on the stand-in."""

import pytest

from gpu_magics import set_auto_check

MACHINE = "from tests.stand_in.machine import Machine\nmachine = Machine().__enter__()"
FAULT = "machine.launch(fault=700)"
PANEL = "The CUDA context is lost (cudaErrorIllegalAddress)"


def test_the_automatic_check_shows_a_fault_once_under_its_cell(fresh_kernel):
    fresh_kernel.run(f"{MACHINE}\nimport gpu_magics\ngpu_magics.set_auto_check(True)")
    assert not fresh_kernel.run("machine.launch()").displays
    assert "from this cell's work" in fresh_kernel.run("machine.runtime.cudaMalloc(2**50)").text
    fresh_kernel.run("%cudacheck --auto off")
    assert not fresh_kernel.run("machine.runtime.cudaMalloc(2**50)").displays
    fresh_kernel.run("machine.runtime.cudaGetLastError()\n%cudacheck --auto on")
    text = fresh_kernel.run(FAULT).text
    assert text.count("cudaErrorIllegalAddress (700)") == text.count(PANEL) == 1
    assert not fresh_kernel.run("n = 1").displays


@pytest.mark.parametrize(
    ("cell", "advice"),
    [
        (f"%%cudacheck --warn\n{FAULT}", "run the cell under `%%cudacheck --sanitize`"),
        (f"%%capture --no-display\n%%cudacheck\n{FAULT}", "run the cell under `%%cudacheck --sanitize`"),
        (f"{FAULT}\n%cudacheck --warn", "The fault may lie in an earlier line"),
    ],
)
def test_the_panels_advice_depends_on_whether_the_line_is_known(fresh_kernel, cell, advice):
    fresh_kernel.run(MACHINE)
    text = fresh_kernel.attempt(cell).text
    assert text.count(PANEL) == 1
    assert advice in text


def test_a_script_has_no_cells_to_check():
    with pytest.raises(RuntimeError, match="%load_ext gpu_magics"):
        set_auto_check(True)
