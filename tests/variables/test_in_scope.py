import sys
import weakref

from gpu_magics.scopes.follow import follow_scopes
from gpu_magics.variables.in_scope import local_variables, variables_in_scope


class Big:
    pass


def test_locals_hide_globals_unless_both_are_asked_for():
    x = "inner"
    found = (
        variables_in_scope(None, {"x": "outer", "y": 2}),
        variables_in_scope(None, {"x": 1}, keep_shadowed=True),
    )
    assert found == ({"x": x, "y": 2}, {"x": x, "x (outer)": 1})


def test_a_deleted_variable_is_freed_although_we_read_it():
    big = Big()
    reference = weakref.ref(big)
    assert "big" in variables_in_scope()
    del big
    assert reference() is None


def test_reading_between_lines_changes_no_variable():
    def work():
        total, big = 0, Big()
        reference = weakref.ref(big)
        for number in range(3):
            total += (lambda: number)()
        del big
        return total, reference()

    def read(scope):
        frame = sys._getframe()
        while frame := frame.f_back:
            if frame.f_code is work.__code__:
                seen.update(local_variables(frame).keys())

    seen = set()
    with follow_scopes("line", read):
        assert work() == (3, None)
    assert seen == {"total", "big", "reference", "number"}


def test_the_programs_own_locals_stay_whole():
    x = 1
    own = locals()
    variables_in_scope()
    assert own["x"] == x
