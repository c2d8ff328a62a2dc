import numpy as np
import pytest

from gpu_magics.timing import uncertainty
from gpu_magics.timing.bench.bench_result import Benchmark
from gpu_magics.timing.measure.stopwatch import Lap
from gpu_magics.timing.options import check_options


def noisy(random, median, count=200, spread=0.05):
    return median * random.lognormal(0, spread, count)


def test_a_steady_time_is_stable_and_a_drifting_scattered_or_short_one_is_not():
    random = np.random.default_rng(0)
    steady = noisy(random, 1e-3, spread=0.01)
    assert uncertainty.is_stable(steady, "busy")
    assert not uncertainty.is_stable(steady[:5], "busy")
    assert not uncertainty.is_stable(steady * np.linspace(1, 1.1, 200), "busy")
    assert not uncertainty.is_stable(noisy(random, 1e-3, spread=0.5), "busy")


def test_the_interval_holds_the_true_ratio_and_tells_a_real_change_from_none():
    random = np.random.default_rng(0)

    def changes(ratio):
        for _ in range(200):
            old, new = (uncertainty.estimate(noisy(random, time), "busy") for time in (ratio * 1e-3, 1e-3))
            yield uncertainty.speedup(old, new)

    assert sum(change.measurable for change in changes(1)) <= 4
    assert sum(change.measurable and change.low <= 1.1 <= change.high for change in changes(1.1)) >= 196


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (1e-3, "2.00× faster (1.98× to 2.02×) in elapsed time; 2.00× faster (1.98× to 2.02×) in busy time"),
        (8e-3, "4.00× slower (3.96× to 4.04×) in elapsed time"),
        (2.001e-3, "no measurable difference (0.99× to 1.01×) in elapsed time"),
    ],
)
def test_a_speed_up_in_words(new, words):
    def steady(time):
        samples = {"busy": np.full(20, time), "elapsed": np.full(20, time)}
        return Benchmark(busy=time, elapsed=time, _samples=samples)

    result = steady(new)
    result._fill(check_options("", None, steady(2e-3), None, None), Lap(new, new, new))
    assert words in repr(result)
