import pytest

from tests.soak import disturbances
from tests.support.kernel import Kernel


@pytest.fixture(scope="module", params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def ready(request):
    with Kernel() as kernel:
        if request.param == "stand-in":
            kernel.run("from tests.stand_in.machine import Machine\nmachine = Machine().__enter__()")
        disturbances.set_up(kernel, gpu=request.param == "gpu")
        kernel.is_real = request.param == "gpu"
        yield kernel


@pytest.mark.parametrize("magic", disturbances.MAGICS)
def test_no_interrupt_is_lost_and_no_child_has_a_hook(ready, magic):
    magic = magic if ready.is_real else magic.removesuffix(" --guard")  # guards need CuPy's allocator
    assert disturbances.lost_interrupts(ready, magic, 10) == []
    assert disturbances.failed_forks(ready, magic, 5) == 0
