"""A mistake in a program's source should show without a GPU."""

import ast

import pytest

from tests.gallery.programs import PROGRAMS


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_every_part_compiles(program):
    for part in ("setup", "reset", "cell"):
        assert program.code(part).co_names, f"{part} does nothing"
    for expression in filter(None, (program.result, program.array, program.correct)):
        ast.parse(expression, mode="eval")
