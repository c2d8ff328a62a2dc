"""A cell under our magics is still that cell."""

import pytest

MAGICS = ["%%cudatime", "%%cudatime --profile", "%%gpumem", "%%gpumem --lines", "%%cudacheck"]
STACK = "%%gpumem --lines\n%%cudatime --profile\n%%cudacheck"
every_magic = pytest.mark.parametrize("magic", [*MAGICS, STACK])

BODIES = [
    "q = 2",
    "q = 2\nq",
    "q = 2\nq;",
    "q = 2\nq;  # quiet",
    "'a;'",
    "for q in range(2):\n    q",
    "%%capture caught\nprint('hidden')",
    "!echo shell",
    "text = '''a\n  b\n'''\nprint(text)",
    "# only a comment;",
    "  q = 3\n  q",
    "n = 3\n[n * i for i in range(n)]",
    "print('$q {q}')",
    "from __future__ import annotations\ndef f(x: Missing): pass\nf.__annotations__",
    "import asyncio\nr = await asyncio.sleep(0, 7)\nr",
    "import asyncio\nawait asyncio.sleep(0, 8)",
]


@every_magic
def test_bodies_behave_as_without_the_magic(kernel, magic):
    for body in BODIES:
        plain, under = kernel.run(body), kernel.run(f"{magic}\n{body}")
        assert (under.value, under.stdout) == (plain.value, plain.stdout), body
        assert len(under.displays) == magic.count("%%"), body


@every_magic
def test_the_body_runs_once_in_the_notebooks_namespace(kernel, magic):
    kernel.run("calls = []")
    kernel.run(f"{magic}\ncalls.append(1)\nmade = len(calls)")
    assert kernel.get("(calls, made)") == ([1], 1)


@every_magic
@pytest.mark.parametrize("start", ["x = 1", "", "import asyncio; await asyncio.sleep(0)"])
def test_one_traceback_at_the_editors_line_without_our_frames(kernel, magic, start):
    reply = kernel.attempt(f"{magic}\n{start}\n1/0\nafter = 1")
    assert reply.error == "ZeroDivisionError"
    assert [message["msg_type"] for message in reply.messages].count("error") == 1
    assert f"-> {magic.count('%%') + 2} 1/0" in reply.traceback
    assert reply.traceback.count("->") == 1
    assert "gpu_magics" not in reply.traceback


def test_a_failure_stops_run_all(kernel):
    failing = kernel.send("%%cudatime\nimport time; time.sleep(1)\n1/0", stop_on_error=True)
    following = kernel.send("reached = True", stop_on_error=True)
    assert kernel.receive(failing).status == "error"
    assert kernel.receive(following).status == "aborted"
    while (reply := kernel.attempt("'reached' in globals()")).status == "aborted":
        pass
    assert reply.value == "False"


@every_magic
def test_interrupt(kernel, magic):
    reply = kernel.interrupt(f"{magic}\nimport time\nopen('started', 'w').close()\ntime.sleep(60)")
    assert reply.error == "KeyboardInterrupt"
    assert "gpu_magics" not in reply.traceback
    assert kernel.run("1 + 1").value == "2"


@every_magic
def test_exceptions_keep_their_type_and_pickle(kernel, magic):
    assert kernel.attempt(f"{magic}\nnext(iter([]))").error == "StopIteration"
    kernel.attempt(f"{magic}\nraise ValueError('mine')")
    kernel.run("import pickle, sys")
    assert kernel.get("pickle.loads(pickle.dumps(sys.last_value)).args") == ("mine",)


@pytest.mark.parametrize("body", ["ran = True\nx = (1 +* 2)", "ran = True\nreturn 3"])
def test_a_syntax_error_is_ipythons_own_at_the_editors_line(kernel, body):
    reply = kernel.attempt(f"%%cudatime\n{body}")
    assert reply.error == "SyntaxError"
    assert "line 3" in reply.traceback + reply.message
    assert not reply.displays


def test_inspect_finds_the_source(kernel):
    kernel.run("%%cudatime\nimport inspect\ndef double(x):\n    return 2 * x")
    assert kernel.get("inspect.getsourcelines(double)") == (["def double(x):\n", "    return 2 * x\n"], 3)


@pytest.mark.parametrize("mode", ["all", "none", "last_expr_or_assign"])
def test_ast_node_interactivity(kernel, mode):
    def shown(source):
        messages = kernel.run(source).messages
        return [m["content"]["data"]["text/plain"] for m in messages if m["msg_type"] == "execute_result"]

    kernel.run(f"get_ipython().ast_node_interactivity = {mode!r}")
    try:
        for body in ("1\n2", "1\nz = 5", "1\n2;"):
            assert shown(f"%%cudatime\n{body}") == shown(body), body
    finally:
        kernel.run("get_ipython().ast_node_interactivity = 'last_expr'")


def test_a_statement_is_untouched(kernel):
    reply = kernel.run('x, a, b = 1, 2, -5\n%cudatime print("$x {x} -q --name", max(a, -b))')
    assert reply.stdout == "$x {x} -q --name 5\n"


def test_flags_expand_and_take_a_comment(kernel):
    kernel.run("n, label = 3, 'two words -q'")
    kernel.run("%%cudatime --name {label} -v timing  # note\npass")
    assert kernel.get("timing.name") == "two words -q"
    kernel.run("%%cudatime --bench -n $n -v bench  # note\npass")
    assert kernel.get("bench.runs") >= 3


def test_a_line_magic_sees_a_functions_variables(kernel):
    kernel.run("def f(k):\n    r = %cudatime -q [k * i for i in range(3)]\n    return r")
    assert kernel.get("f(2)") == [0, 2, 4]


def test_a_line_magics_traceback_shows_the_statement_at_its_line(kernel):
    reply = kernel.attempt("x = 1\ny = 0\n%cudatime x / y")
    assert "-> 3 x / y" in reply.traceback
    assert reply.traceback.count("->") == 1


@pytest.mark.parametrize("line", ["%gpumem", "%cudatime {} 1", "%cudacheck", "%gpuinfo"])
def test_quiet_output_and_variable(kernel, line):
    def use(flags):
        return line.format(flags) if "{}" in line else f"{line} {flags}"

    assert len(kernel.run(use("")).displays) == 1
    assert not kernel.run(use("-q")).displays
    kernel.run(f"returned = {use('-qo -v stored')}")
    assert kernel.get("returned is stored and stored is not None")


@pytest.mark.parametrize("magic", ["%%cudatime", "%%gpumem", "%%cudacheck"])
@pytest.mark.parametrize("flags", ["--nonsense", "-v", "-v 1x", "-z"])
def test_a_bad_flag_is_one_line_and_the_cell_does_not_run(kernel, magic, flags):
    reply = kernel.attempt(f"{magic} {flags}\nprint('ran')")
    assert (reply.error, reply.stdout, reply.traceback) == ("UsageError", "", "")
    assert len(reply.stderr.strip().splitlines()) == 1


def test_a_refusal_from_the_api_is_one_line(kernel):
    reply = kernel.attempt("import gpu_magics\ndef show():\n    gpu_magics.to_frame('text')\nshow()")
    assert reply.traceback.startswith("TypeError: ")
    assert reply.traceback.endswith("(in show, line 3)")
    assert "\n" not in reply.traceback


def test_places_name_the_cell_even_from_before_the_extension_loaded():
    from tests.support.kernel import Kernel

    with Kernel(load=False) as kernel:
        early = kernel.run("def early():\n    pass").number
        kernel.run("%load_ext gpu_magics")
        late = kernel.run("%%cudatime\ndef late():\n    pass").number
        kernel.run("from gpu_magics.host.notebook import current")
        places = kernel.get("[str(current().place(f.__code__.co_filename, 2)) for f in (early, late)]")
    assert places == [f"In[{early}], line 2", f"In[{late}], line 2"]
