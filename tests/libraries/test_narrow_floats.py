import numpy as np
import pytest

from gpu_magics.libraries import narrow_floats


@pytest.mark.parametrize("name", narrow_floats.FORMATS)
def test_every_bit_pattern_agrees_with_ml_dtypes(name):
    dtype = np.dtype(getattr(pytest.importorskip("ml_dtypes"), name))
    stored, values = narrow_floats.decoding(name)
    with np.errstate(invalid="ignore"):
        expected = np.arange(256**dtype.itemsize, dtype=stored).view(dtype).astype("f4")
    np.testing.assert_array_equal(values, expected, strict=True)
    assert np.array_equal(np.signbit(values[values == 0]), np.signbit(expected[expected == 0]))


def test_bfloat16_is_the_upper_half_of_float32():
    assert np.array_equal(narrow_floats.decoding("bfloat16")[1].view("u4"), np.arange(2**16) << 16)
