import pytest
from IPython.core.inputtransformer2 import TransformerManager

from gpu_magics.host.magic_calls import OUR_MAGICS, translated_magic, typed_magic
from gpu_magics.magics import MAGICS


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("%%cudatime --bench\nprint('a')\n", ("cudatime", True, "", "print('a')\n")),
        ("%time f()", ("time", False, "", None)),
        ("x = %gpumem -o", ("gpumem", False, "x = ", None)),
    ],
)
def test_ipythons_own_translation_is_recognized(cell, expected):
    call = translated_magic(TransformerManager().transform_cell(cell))
    assert (call.name, call.is_cell, call.prefix, call.body()) == expected


def test_other_lines():
    assert translated_magic("get_ipython().system('ls')") is None
    assert translated_magic("get_ipython().run_cell_magic('cudatime', '', body)").body() is None
    assert typed_magic("a %b") is None
    assert typed_magic("\n %%cudacheck --nan\nf()")[:2] == ("cudacheck", True)


def test_our_magics_are_those_that_the_extension_adds():
    assert tuple(magic.name for magic in MAGICS) == OUR_MAGICS
