import pytest

from gpu_magics import timings


@pytest.fixture(autouse=True)
def no_named_results():
    yield
    timings(clear=True)
