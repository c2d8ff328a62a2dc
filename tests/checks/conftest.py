import shutil

import pytest

from tests.checks.faulty_kernels import build_library


@pytest.fixture(scope="session")
def faulty_library(tmp_path_factory):
    """faulty.cu, with the static runtime that is nvcc's default."""
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    return build_library(tmp_path_factory.mktemp("faulty"))
