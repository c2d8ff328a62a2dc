"""Files that a crash cut short, or whose padding would not fit in memory."""

import warnings

import numpy as np
import pytest

from gpu_magics import dump, load
from tests.support.child import run_python

RECORDS = [[1.5, -20.25, 3.125], [4.5, -51.75, 612.375]]
WHOLE = "".join("".join(f"{value:1.7f}\t" for value in record) + "\n" for record in RECORDS)


@pytest.mark.parametrize("length", range(WHOLE.index("\n") + 2, len(WHOLE) + 1))
def test_wherever_the_helpers_last_line_is_cut_no_wrong_value_loads(tmp_path, length):
    (path := tmp_path / "cut.csv").write_text(WHOLE[:length])
    with warnings.catch_warnings(record=True, action="always") as warned:
        records = [column.dropna().tolist() for _, column in load(path).items()]
    assert records[0] == RECORDS[0]
    assert all(record == RECORDS[1][: len(record)] for record in records[1:])
    assert bool(warned) == (records != RECORDS)


def test_nothing_is_appended_after_half_a_number(tmp_path):
    (path := tmp_path / "cut.csv").write_text(WHOLE[:-6])
    with pytest.raises(ValueError, match="ends inside a number"):
        dump(np.ones(3), path)
    assert path.read_text() == WHOLE[:-6]


def test_padding_counts_before_anything_is_allocated(tmp_path):
    (path := tmp_path / "ragged.csv").write_text(",".join(["0.125"] * 200_000) + "\n" + "1.5\n" * 500)
    child = run_python(f"""
        import resource, psutil
        from gpu_magics import load

        for spare in 400 * 2**20, 1000 * 2**20:
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + spare, -1))
            try:
                print(load({str(path)!r}).shape)
            except MemoryError as error:
                print(error)
    """)
    refused, loaded = child.stdout.splitlines()
    assert refused.startswith("padding 500 short records to 200,000 values needs 858 MiB")
    assert loaded == "(200000, 501)"
