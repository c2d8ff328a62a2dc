import bdb
import subprocess
import sys
import threading

import coverage
import pytest

from gpu_magics.scopes.lines import follow_lines
from tests.support.child import environment

PROGRAM = """\
def double(x):
    return 2 * x
def numbers():
    yield 1
a = double(1)
for n in numbers():
    b = n
"""
MOVES = [1, 3, 5, 2, 5, 6, 4, 6, 7, 6, 4, 6]


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "program.py"
    path.write_text(PROGRAM)
    return compile(PROGRAM, str(path), "exec")


def recorder(program, lines):
    def on_move(file, line):
        if file == program.co_filename and lines[-1:] != [line]:
            lines.append(line)

    return on_move


def followed(program):
    lines = []
    with follow_lines(recorder(program, lines)):
        exec(program, {})
    return lines


def hooks():
    tools = [sys.monitoring.get_tool(tool) for tool in range(6)] if hasattr(sys, "monitoring") else []
    return sys.gettrace(), tools


def test_work_after_a_return_belongs_to_the_calling_line(program):
    before = hooks()
    assert followed(program) == MOVES
    assert followed(program) == MOVES
    assert hooks() == before


def test_the_frame_that_enters_is_followed():
    lines = []
    with follow_lines(lambda file, line: lines.append(line)):
        here = sys._getframe().f_lineno
    assert lines[0] == here


def test_followers_nest(program):
    outer = []
    with follow_lines(recorder(program, outer)):
        assert followed(program) == MOVES
        exec(program, {})
    assert outer == MOVES * 2


def test_another_threads_lines_are_not_ours(program):
    ours, theirs = [], []
    with follow_lines(recorder(program, ours)):
        thread = threading.Thread(target=lambda: theirs.extend(followed(program)))
        thread.start()
        thread.join()
    assert (ours, theirs) == ([], MOVES)


def test_a_follower_can_stop_the_next_line(program):
    def stop(file, line):
        if (file, line) == (program.co_filename, 7):
            raise LookupError

    before, variables = hooks(), {}
    with pytest.raises(LookupError), follow_lines(stop):
        exec(program, variables)
    assert "a" in variables
    assert "b" not in variables
    assert hooks() == before


def test_unwinding_is_no_move(tmp_path):
    program, lines = compile("def fail():\n    1 / 0\nfail()", str(tmp_path / "failing.py"), "exec"), []
    with pytest.raises(ZeroDivisionError), follow_lines(recorder(program, lines)):
        exec(program, {})
    assert lines == [1, 3, 2]


def test_under_coverage(program):
    measurement = coverage.Coverage(data_file=None, config_file=False, include=[program.co_filename])
    with measurement.collect():
        lines = followed(program)
    assert lines == MOVES
    assert sorted(measurement.get_data().lines(program.co_filename)) == [1, 2, 3, 4, 5, 6, 7]


def test_under_a_debugger(program):
    class Stepper(bdb.Bdb):
        def user_line(self, frame):
            if frame.f_code.co_filename == program.co_filename:
                steps.append(frame.f_lineno)
            self.set_step()

    steps = []
    Stepper().runcall(lambda: exec(program, {}))
    alone, steps = steps, []
    assert Stepper().runcall(followed, program) == MOVES
    assert steps == alone != []


def test_generated_code_is_not_the_users_in_a_script(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from collections import namedtuple\n"
        "from gpu_magics.scopes.lines import follow_lines\n"
        "Point, files = namedtuple('Point', 'x y'), set()\n"
        "with follow_lines(lambda file, line: files.add(file)):\n"
        "    Point(1, 2)\n"
        "assert files == {__file__}, files\n"
    )
    subprocess.run([sys.executable, script], check=True, env=environment())
