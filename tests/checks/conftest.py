import shutil

import pytest

from tests.checks.healthy import in_every_mode
from tests.checks.planted import build_library


@pytest.fixture(scope="session")
def faulty_library(tmp_path_factory):
    """faulty.cu, with the static runtime that is nvcc's default."""
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    return build_library(tmp_path_factory.mktemp("faulty"))


@pytest.fixture(scope="session")
def healthy_runs():
    return in_every_mode()
