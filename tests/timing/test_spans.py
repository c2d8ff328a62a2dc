import numpy as np
import pytest

from gpu_magics.cuda.cupti.records import WORK
from gpu_magics.timing import spans


@pytest.mark.parametrize("seed", range(20))
def test_covered_time_agrees_with_counting_nanoseconds(seed):
    random = np.random.default_rng(seed)
    rows = np.zeros(random.integers(0, 40), WORK)
    rows["start"] = 1_800_000_000 * 10**9 + np.sort(random.integers(0, 500, len(rows)))
    rows["end"] = rows["start"] + random.integers(0, 60, len(rows))
    groups = random.integers(0, 4, len(rows))

    def counted(chosen):
        return len({time for row in chosen for time in range(row["start"], row["end"])}) / 1e9

    assert spans.covered(rows) == counted(rows)
    assert spans.covered_by_group(rows, groups, 5).tolist() == [counted(rows[groups == n]) for n in range(5)]
