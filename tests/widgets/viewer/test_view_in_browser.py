"""The viewer's page, in JupyterLab."""

import nbformat
import pytest

from tests.support.lab import Lab

pytestmark = pytest.mark.browser


def expect(locator):
    from playwright import sync_api  # not installed where only the other tests run

    return sync_api.expect(locator)


@pytest.fixture(scope="module")
def lab():
    with Lab() as started:
        yield started


@pytest.fixture(scope="module")
def tab(lab):
    with lab.open() as opened:
        opened.run("import numpy as np, pathlib, time")
        yield opened


def viewer(tab, setup, expression="x"):
    output = tab.run(f"{setup}\n%gpuview {expression}")
    expect(output.locator(".gm-page td").first).to_be_visible()
    return output


def press(output, name):
    output.get_by_role("button", name=name).click()


def type_index(output, text):
    output.get_by_label("Go to index").fill(text)
    output.get_by_label("Go to index").press("Enter")


def test_paging_and_jumping(tab):
    output = viewer(tab, "x = np.arange(400_000, dtype='f4').reshape(400, 1000); x[321, 654] = np.nan")
    corner, marked = output.locator(".gm-page td").first, output.locator("td[aria-current=true]")
    expect(output.get_by_role("button", name="Previous rows")).to_be_disabled()
    press(output, "Next rows")
    expect(corner).to_have_text("10000.0")
    press(output, "Next columns")
    expect(corner).to_have_text("10008.0")
    press(output, "First NaN")
    expect(marked).to_have_text("nan")
    expect(output).to_contain_text("rows 320–329 of 400")
    type_index(output, "[-1, -1]")
    expect(marked).to_have_text("399999.0")
    expect(output.get_by_role("button", name="Next rows")).to_be_disabled()
    for typed, words in ("400, 0", "outside the shape (400, 1000)"), ("x[0]", "such as 200, 500"):
        type_index(output, typed)
        expect(output.get_by_role("status")).to_contain_text(words)
    output.locator(".gm-viewer .gm-heat-map > img").click()
    expect(marked).not_to_have_text("399999.0")
    assert divmod(float(marked.inner_text()), 1000) == pytest.approx((200, 500), abs=6)
    expect(output.get_by_role("status")).to_be_hidden()
    assert tab.errors == []


def test_picking_a_slice(tab):
    output = viewer(tab, "x = np.arange(60).reshape(3, 4, 5)")
    first_row = output.locator(".gm-page tbody tr").first.locator("td")
    output.get_by_label("Index on axis 0").press("ArrowUp")
    expect(first_row).to_have_text(["20", "21", "22", "23", "24"])
    expect(output).to_contain_text("Values of [1, :, :]")
    output.get_by_label("Axis of the columns").select_option("0")
    expect(first_row).to_have_text(["0", "20", "40"])


def test_a_request_waits_for_the_running_cell(tab):
    output = viewer(tab, "x = np.arange(1000)")
    tab.start("print('busy')\nwhile not pathlib.Path('go').exists(): time.sleep(0.02)\nx += 1")
    expect(tab.page.locator(".jp-OutputArea-output").last).to_have_text("busy")
    press(output, "Next rows")
    expect(output.get_by_role("status")).to_contain_text("Waiting for the kernel")
    tab._file.with_name("go").touch()
    expect(output.locator(".gm-page td").first).to_have_text("51")


def test_names_stay_text(tab):
    output = viewer(tab, "x = {'<script>': np.array(['<b>bold</b>', '$a$']), '<u>=1+1': np.ones(2)}")
    expect(output.locator(".gm-page thead th")).to_have_text(["", "<script>", "<u>=1+1"])
    expect(output.locator(".gm-page td")).to_have_text(["<b>bold</b>", "1.0", "$a$", "1.0"])
    expect(output.locator("script, u, td b")).to_have_count(0)


def test_a_deleted_array_leaves_its_last_page_in_the_saved_notebook(tab):
    output = viewer(tab, "doomed = np.arange(1000)", "doomed")
    type_index(output, "777")
    expect(output.locator("td[aria-current=true]")).to_have_text("777")
    tab.run("del doomed")
    expect(output).to_contain_text("doomed is gone")
    expect(output.get_by_text("777", exact=True)).to_be_visible()
    static, widget = next(cell for cell in tab.save().cells if "%gpuview doomed" in cell.source).outputs
    assert ">777<" in static.data["text/html"]
    assert widget.data == {"text/plain": ""}


def test_a_view_that_was_saved_while_live_shows_when_reopened(lab, tab, tmp_path):
    output = viewer(tab, "kept = np.arange(1000)", "kept")
    expect(output.get_by_text("kept: 1,000 int64").filter(visible=True)).to_have_count(1)
    saved = tab.save()
    saved.cells = [cell for cell in saved.cells if "%gpuview kept" in cell.source]
    nbformat.write(saved, tmp_path / "saved.ipynb")
    with lab.open(tmp_path / "saved.ipynb") as reopened:
        expect(reopened.output(0).get_by_text("kept: 1,000 int64")).to_be_visible()
        expect(reopened.output(0)).to_contain_text("model not found")
        expect(reopened.output(0).get_by_text("model not found")).to_be_hidden()
