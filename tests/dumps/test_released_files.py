"""Files that earlier releases and the C++ helper wrote. Add to them, and never write one again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from gpu_magics import compare, dump, load

HERE = Path(__file__).parent
TEXT_RECORDS = [
    np.array([0.1, -0.0, 2**-7, 3e38, np.nan, -np.inf], "f4"),
    np.array([[5e-324, 1 / 3], [1e16, 2]]),
    np.array([2**53 + 1, -(2**63)]),
    np.array([2**64 - 1], "u8"),
    np.array([-1 + 2.5j, complex(np.inf, -0.0)], "c8"),
    np.array([True, False]),
    np.array([]),
]
RELEASED = {
    "0.1.0/records.csv": TEXT_RECORDS,
    "0.1.0/records.tsv": TEXT_RECORDS,
    "0.1.0/records.npy": [np.array([[0.1, n], [np.nan, -np.inf]], "f4") for n in range(3)],
}


def columns(path, **options):
    """Without the padding. In a column that has none, `dropna` would take NaN."""
    return [
        [value for value in column.array if str(value) != "<NA>"]
        for _, column in load(path, **options).items()
    ]


def assert_same(loaded, records):
    for column, record in zip(loaded, records, strict=True):
        exact = (record.astype(int) if record.dtype == bool else record).ravel().tolist()
        assert [repr(np.asarray(value).item()) for value in column] == list(map(repr, exact))


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_file_opens_and_takes_more(name, tmp_path):
    records = RELEASED[name]
    assert_same(columns(HERE / name), records)
    assert load(HERE / name).attrs == {}
    copy = shutil.copy(HERE / name, tmp_path)
    dump(records[0], copy)
    assert_same(columns(copy), [*records, records[0]])


@pytest.mark.parametrize("name", ["records.csv", "records.tsv"])
def test_the_text_format_has_not_changed(name, tmp_path):
    for record in TEXT_RECORDS:
        dump(record, tmp_path / name)
    assert (tmp_path / name).read_bytes() == (HERE / "0.1.0" / name).read_bytes()


def test_released_fields():
    expected = {"0.id": [2**53 + 1], "0.x": [0.5], "1.id": [2], "1.x": [-1.5]}
    assert load(HERE / "0.1.0/fields.npy").to_dict("list") == expected


def test_a_released_file_that_a_crash_cut_short(tmp_path):
    copy = shutil.copy(HERE / "0.1.0/crashed.csv", tmp_path)
    assert columns(copy) == [[1.5, 2.5]]
    dump(np.array([3.5]), copy)
    assert columns(copy) == [[1.5, 2.5], [3.5]]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"2.0000000\t-0.7500000\t\n0.0000000\t8.1250000\t\n", [[2, -0.75], [0, 8.125]]),
        (b"4.0000000\t\n\n4.0000000\t5.0000000\t6.0000000\t\n", [[4], [], [4, 5, 6]]),
        (b"inf\t-inf\t1.#INF000\t-1.#INF000\t\n", [[np.inf, -np.inf] * 2]),
        (b"-1.#IND000\t1.#QNAN00\t1.#SNAN00\t-nan(ind)\tnan(snan)\t-nan\tnan\t\n", [[np.nan] * 7]),
    ],
    ids=["plain", "ragged", "infinities", "NaNs"],
)
def test_files_of_the_cpp_helper_open_and_keep_their_separator(content, expected, line_end, tmp_path):
    path, content = tmp_path / "old.csv", content.replace(b"\n", line_end)
    path.write_bytes(content)
    np.testing.assert_equal(columns(path), expected)
    dump(np.array([0.5, 7]), path)
    assert path.read_bytes() == content + b"0.5\t7.0" + line_end
    np.testing.assert_equal(columns(path), [*expected, [0.5, 7]])


def test_an_array_is_close_to_its_own_rounded_dump(tmp_path):
    x = np.random.default_rng(0).normal(0, 1e-4, 100).astype("f4")
    (tmp_path / "old.csv").write_text("".join(f"{value:1.7f}\t" for value in x) + "\n")
    old = load(tmp_path / "old.csv")
    assert old.attrs == {"precision": 5e-8}
    assert compare(x, old[0])
    assert not compare(x, old[0].to_numpy())
    x[3] += 3e-7
    assert compare(x, old[0]).mismatches == 1
