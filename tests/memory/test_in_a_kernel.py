"""The magic in a real kernel that sees no GPU, so that the figures are the host's on any machine."""

import re

import pytest

from tests.support.kernel import Kernel

MIB = 2**20
BIG = "np.ones(64 * 2**20, 'u1')"


@pytest.fixture(scope="module")
def started():
    with Kernel(CUDA_VISIBLE_DEVICES="") as kernel:
        kernel.run("import sys, weakref, numpy as np, pandas, gpu_magics\nkept = {*globals(), 'kept'}")
        yield kernel


@pytest.fixture
def host(started):
    yield started
    started.run("""
        %gpumem -q --watch off
        for name in {name for name in globals() if name[0] != "_"} - kept:
            globals().pop(name, None)
        %gpumem -q --release all
    """)


def release(host, what=""):
    text = host.run(f"%gpumem -v r --release {what}").text
    return host.get("r.freed"), text


@pytest.mark.parametrize("what", ["outputs", "all"])
def test_the_output_history_is_named_and_released(host, what):
    small = host.run("'no array'").number
    host.run(f"x = {BIG}; alive = weakref.ref(x)")
    shown = host.run("x").number
    host.run("del x")
    assert f"64.0 MiB is held only by `Out[{shown}]` and `_`" in host.run("%gpumem -v report").text
    assert host.get("report.variables[['name', 'hidden']].values.tolist()") == [[f"Out[{shown}]", True]]
    assert "`%gpumem --release outputs` gives it back" in release(host)[1]
    release(host, "errors")
    assert host.get("alive() is not None")
    assert release(host, what)[0] == pytest.approx(64 * MIB, abs=4 * MIB)
    assert host.get("(alive(), r.released)") == (None, [f"Out[{shown}]", "_"])
    assert host.get(f"Out[{small}]") == "no array"
    host.run("41")
    assert host.get("_") == 41


def test_a_release_leaves_whatever_the_user_assigned(host):
    host.run(f"x = {BIG}")
    shown = host.run("x").number
    host.run(f"_99999 = [x]; _{shown} = again = [x]\ndel x")
    assert "hidden" not in host.run("%gpumem").text
    freed, text = release(host, "all")
    assert freed < 4 * MIB
    assert re.search(r"The largest that remain:\n.*\n_\d+\[0\] +64.0 MiB", text)
    assert host.get(f"[int(each[0].sum()) for each in (_99999, _{shown}, again)]") == [64 * MIB] * 3
    host.run(f"del _99999, _{shown}")


@pytest.mark.parametrize("magic", ["", "%%gpumem\n"])
def test_a_failed_functions_local_is_named_and_released(host, magic):
    host.attempt(f"{magic}def step():\n    big = {BIG}\n    1 / 0\nstep()")
    assert re.search(r"step.<locals>.big +64.0 MiB.*held by the last exception", host.run("%gpumem").text)
    assert "ends `%debug`" in release(host, "outputs")[1]
    debug = "get_ipython().InteractiveTB.debugger = lambda force: print(sys.last_value)\n%debug"
    assert host.run(debug).stdout == "division by zero\n"
    freed, text = release(host, "errors")
    assert freed == pytest.approx(64 * MIB, abs=4 * MIB)
    assert "`%debug` can no longer" in text
    assert "division" not in host.run(debug).stdout


def test_an_exception_that_the_user_kept_is_named_and_keeps_its_locals(host):
    host.attempt(f"(lambda big: 1 / 0)({BIG})")
    host.run("kept_error = sys.last_value")
    assert re.search(r"<lambda>.<locals>.big +64.0 MiB.*held by kept_error$", release(host, "all")[1], re.M)


def test_an_exception_that_holds_no_array_is_kept_and_gets_no_panel(host):
    assert not host.attempt("raise MemoryError('out of memory')").displays
    release(host, "all")
    assert host.get("str(sys.last_value)") == "out of memory"


def test_a_functions_variables_are_seen(host):
    assert re.search(r"^mine +64.0 MiB", host.run(f"def f():\n    mine = {BIG}\n    %gpumem\nf()").text, re.M)


def test_diff_names_what_grew(host):
    host.run(f"log, old = [{BIG}], np.ones(2**20, 'u1')\n%gpumem before")
    text = host.run(f"log += [{BIG}, {BIG}]; del old\n%gpumem --diff -v change").text
    assert re.match(r"\+12\d MiB in use since before. Grown most: log, by 128 MiB", text)
    assert "2 arrays more, such as log[1]" in text
    rows = host.get("change.variables[['name', 'change', 'arrays']].values.tolist()")
    assert rows == [["log", 128 * MIB, 2], ["old", -MIB, -1]]
    host.run("%gpumem --diff -v change")
    assert host.get("len(change.variables)") == 0


def test_watch_gives_each_cell_one_line(host):
    host.run("%gpumem --watch on\n%gpumem --watch on")
    for count in (1, 2):
        (line,) = host.run(f"x{count} = {BIG}").text.splitlines()
        assert re.match(r"Host memory \(no GPU\): \+6\d.\d MiB, peak at least", line)
    assert re.search(r"\+1[23]\d MiB since watching began", line)
    assert "Host memory" in host.attempt("1 / 0").text
    host.run("%gpumem --watch off")
    assert not host.run("pass").displays


def test_a_cell_that_raises_still_reports_each_line(host):
    reply = host.attempt(f"%%gpumem --lines -v usage\na = {BIG}\n\ndel a\n1 / 0")
    assert reply.error == "ZeroDivisionError"
    assert host.get("(usage.lines.set_index('line').delta / 2**24).round().to_dict()") == {2: 4, 4: -4, 5: 0}
    assert host.get("(usage.peak_increase > 60 * 2**20, usage.exact, usage.headroom)") == (True, False, None)


@pytest.mark.parametrize(
    "cell", ["%gpumem", "%gpumem --brief", "%gpumem --diff", "%gpumem --release", "%%gpumem\n0"]
)
def test_each_output_says_once_why_there_is_no_gpu(host, cell):
    reply = host.run(cell)
    assert (reply.text.count("No GPU: "), reply.html.count("No GPU: ")) == (1, 1)


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("%gpumem --breif", "did you mean --brief?"),
        ("%gpumem --device 7", "there is no device 7"),
        ("%gpumem --device first", "invalid int value"),
        ("%gpumem --release everything", "invalid choice"),
        ("%gpumem --release errors outputs", "--release does not go with a label"),
        ("%gpumem --brief --diff", "--diff does not go with --brief"),
        ("%gpumem --lines", "belongs to the cell magic"),
        ("%gpumem --interval 1", "--interval needs --live"),
        ("%%gpumem --release\nprint('ran')", "belongs to the line magic"),
    ],
)
def test_bad_flags_get_one_line(host, cell, words):
    reply = host.attempt(cell)
    assert (reply.error, reply.stdout, len(reply.stderr.splitlines())) == ("UsageError", "", 1)
    assert words in reply.stderr


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("memory_report(0)", "a device is given as device=N"),
        ("memory_report(namespace=[])", "takes a dict"),
        ("memory_report().since(3)", "takes an earlier MemoryReport"),
        ("release_memory('x')", "choose from caches, errors, outputs, all"),
    ],
)
def test_bad_arguments_get_one_line(host, call, words):
    (line,) = host.attempt(f"gpu_magics.{call}").traceback.splitlines()
    assert words in line
