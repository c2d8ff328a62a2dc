import pytest

from gpu_magics.cuda.hardware import hardware
from gpu_magics.timing.occupancy import blocks_per_sm

LAUNCHES = [(128, 0), (128, 16384), (32, 0), (800, 40000)]  # threads, and bytes of shared memory
# What cuOccupancyMaxActiveBlocksPerMultiprocessor gave for those on an H200, by the carve-out.
BY_THE_DRIVER = {
    -1: [16, 13, 32, 2],
    0: [8, 1, 8, 1],
    10: [16, 1, 32, 1],
    50: [16, 7, 32, 2],
    100: [16, 13, 32, 2],
}


@pytest.mark.parametrize(("carveout", "blocks"), BY_THE_DRIVER.items())
def test_a_carveout_limits_the_blocks_as_the_driver_says(machine, carveout, blocks):
    assert [
        blocks_per_sm(hardware(0), threads, 16, shared, carveout) for threads, shared in LAUNCHES
    ] == blocks
