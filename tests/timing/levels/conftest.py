import pytest


@pytest.fixture
def kernels(machine):
    from tests.stand_in.torch_kernels import module_class  # here, so that `--cupy-only` needs no PyTorch

    return module_class(machine)
