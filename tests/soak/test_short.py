from tests.soak.__main__ import soak


def test_a_short_soak_leaves_nothing_over():
    assert soak(cells=250, seed=1) == []
