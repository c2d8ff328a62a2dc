import ctypes

import pytest

from tests.cpp.building import HERE, build

_POINTER_FUNCTIONS = ("heights_vec", "spectrum_vec", "points_vec", "settings_data", "table_data", "new_image")


@pytest.fixture(scope="session")
def built_tracker(tmp_path_factory):
    path = tmp_path_factory.mktemp("tracker") / "libtracker.so"
    build("nvcc", "-shared", "-Xcompiler=-fPIC", "-arch=native", HERE / "tracker.cu", "-o", path)
    library = ctypes.CDLL(path)
    for name in _POINTER_FUNCTIONS:
        getattr(library, name).restype = ctypes.c_void_p
    return library


@pytest.fixture
def tracker(built_tracker):
    """tracker.cu, with six elements in each vector."""
    assert built_tracker.set_up(6) == 0
    return built_tracker
