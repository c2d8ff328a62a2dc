"""Meters over a shared peak counter, against an allocator whose true peaks are known."""

import random

import pytest

from gpu_magics.libraries.peaks import CounterMeter, Counters, SharedCounter


class Allocator:
    def __init__(self):
        self.in_use = self.peak = self.allocated = 0

    def change(self, size):
        self.in_use += size
        self.allocated += max(size, 0)
        self.peak = max(self.peak, self.in_use)

    def read(self, reset):
        counters = Counters(self.in_use, self.peak, self.allocated)
        if reset:
            self.peak = self.in_use
        return {0: counters}


@pytest.mark.parametrize("resets", [(True, True), (True, False), (False, False)])
def test_a_peak_is_never_too_high_and_is_right_when_called_exact(resets):
    rng, allocator = random.Random(1), Allocator()
    counter = SharedCounter(allocator.read)
    meters = [CounterMeter(counter, reset=reset) for reset in resets]
    true_peaks, verdicts = [0, 0], set()
    for _ in range(2000):
        allocator.change(rng.randint(-allocator.in_use, 100))
        true_peaks = [max(peak, allocator.in_use) for peak in true_peaks]
        if (which := rng.randrange(6)) < 2:
            level = meters[which].read()[0]
            assert level.in_use == allocator.in_use
            assert level.peak == true_peaks[which] if level.exact else level.peak <= true_peaks[which]
            verdicts.add(level.exact)
            true_peaks[which] = allocator.in_use
    assert verdicts == ({True} if all(resets) else {True, False})
