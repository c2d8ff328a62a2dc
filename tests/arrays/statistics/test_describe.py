"""`describe` and the viewer's reductions against exact arithmetic, wherever the array lies."""

import statistics
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from gpu_magics import describe
from gpu_magics.arrays.reading import chunks
from gpu_magics.arrays.reading.dense import as_dense
from gpu_magics.arrays.statistics import reductions
from gpu_magics.libraries import layout
from gpu_magics.libraries.base import DeviceBuffer
from tests.arrays.samples import NUMBERS, PACKED, random_numbers, views


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """So that the host's reductions have many results to merge."""
    monkeypatch.setattr(chunks, "CHUNK_ELEMENTS", 5000)


def as_summarised(view):
    if view.dtype.kind == "c":
        return np.where(np.isnan(view), np.nan, np.abs(view.astype("c16")))
    return view.astype("f8") if view.dtype.kind == "f" else view


@pytest.mark.parametrize("dtype", [*NUMBERS, ">f4"])
def test_statistics_of_every_layout(place, dtype):
    for view in views(dtype, 12, random_numbers):
        found, values = describe(place(view)), as_summarised(view)
        counts = [view.size, np.isnan(values).sum(), np.isinf(values).sum(), (values == 0).sum()]
        assert found.iloc[:4].tolist() == counts, (view.shape, view.strides)
        finite = values[np.isfinite(values)]
        if not finite.size:
            assert all(figure is pd.NA for figure in found.iloc[4:])
            continue
        extremes = [finite.min().item(), finite.max().item()]
        assert found.iloc[4:6].tolist() == (
            pytest.approx(extremes, rel=1e-15) if dtype[0] == "c" else extremes
        )
        finite = finite.astype("f8")
        tolerance = 1e-13 * np.abs(finite).max()
        assert found.iloc[6:].tolist() == pytest.approx([finite.mean(), finite.std()], abs=tolerance)


@pytest.mark.parametrize(
    ("dtype", "centre", "spread"),
    [
        ("f4", 1e7, 3),
        ("f8", 1e15, 1),
        ("f4", 0, 1e37),
        ("f4", 0, 1e-42),
        ("f8", 0, 3e307),
        ("f8", 1e-200, 1e-210),
        ("f8", 0, 1e-320),
    ],
)
def test_floats_far_from_one(place, dtype, centre, spread):
    values = (centre + spread * np.random.default_rng(0).uniform(-4, 4, 20_000)).astype(dtype)
    found, exact = describe(place(values)), values.tolist()
    assert (found["min"], found["max"], found["zeros"]) == (min(exact), max(exact), exact.count(0))
    assert found["std"] == pytest.approx(statistics.pstdev(exact), rel=1e-10, abs=5e-324)
    assert found["mean"] == pytest.approx(statistics.mean(exact), rel=1e-15, abs=spread * 1e-12 + 5e-324)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("i8", [2**63 - 1, 2**63 - 2, 2**63 - 4]),
        ("i8", [-(2**63), 2**63 - 1, 0]),
        ("u8", [2**64 - 1, 2**64 - 3]),
        ("u8", [2**64 - 1, 1]),
    ],
)
def test_the_ends_of_64_bit_integers(place, dtype, values):
    found = describe(place(np.array(values, dtype)))
    assert (found["min"], found["max"]) == (min(values), max(values))
    assert found["std"] == pytest.approx(statistics.pstdev(map(Fraction, values)), rel=1e-14)


def test_equal_values_have_no_spread(place):
    found = describe(place(np.full(30_000, 0.1)))
    assert (found["mean"], found["std"]) == (0.1, 0)


def test_records_have_a_column_for_each_numeric_field(place):
    records = np.array([(1, 0.5, -7), (0, np.nan, 9)], PACKED)
    table = describe({"particles": place(records), "name": "run 1", "other": place(np.arange(5))})
    assert list(table) == ["particles.flag", "particles.mass", "particles.id", "other"]
    assert table.loc["max"].tolist() == [1, 0.5, 9, 4]
    assert table.loc["nan"].tolist() == [0, 1, 0, 0]


def test_missing_values_of_a_series_are_left_out():
    found = describe(pd.Series([2**62 + 1, None, 5], dtype="Int64"))
    assert found[["count", "min", "max"]].tolist() == [2, 5, 2**62 + 1]


@pytest.mark.parametrize("x", [np.array(["a"]), {"name": "text"}, np.zeros(1, "M8[s]")])
def test_only_numbers_have_statistics(x):
    with pytest.raises(TypeError, match="only numbers have statistics"):
        describe(x)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8"])
def test_the_first_nan_is_first_in_c_order(place, dtype):
    for view in views(dtype, 25, random_numbers):
        array, values = as_dense(place(view)), as_summarised(view)
        for nan, where in (True, np.isnan(values)), (False, np.isinf(values)):
            expected = tuple(np.argwhere(where)[0]) if where.any() else None
            assert reductions.first_bad(array, nan=nan, inf=not nan) == expected, (view.shape, view.strides)


def test_ranks_map_memory_order_to_c_order():
    def addresses(buffer):
        buffer = layout.joined(buffer)
        return buffer.address + np.array(buffer.strides) @ np.indices(buffer.shape).reshape(
            len(buffer.shape), -1
        )

    for view in filter(np.size, views("f4", 60)):
        buffer = DeviceBuffer(view.ctypes.data, view.shape, view.strides, view.dtype, 0, view)
        ranks = addresses(layout.ranks(buffer))
        assert np.array_equal(np.sort(ranks), np.arange(view.size))
        assert np.array_equal(addresses(buffer)[ranks], addresses(layout.forwards(buffer)))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "f2", "f4", "f8"])
def test_a_histogram_counts_what_lies_between_its_edges(place, dtype):
    for view in views(dtype, 8, random_numbers):
        array, finite = as_dense(place(view)), view[np.isfinite(view)].astype("f8")
        histogram = reductions.histogram(array, reductions.summarise(array))
        if finite.size:
            assert histogram.counts == np.histogram(finite, histogram.edges)[0].tolist()
        else:
            assert histogram is None


@pytest.mark.parametrize("values", [[-(2**63), 2**63 - 1], [-1.7e308, 1.7e308], [5e-324, 1e-320]])
def test_a_histogram_spans_a_whole_type(place, values):
    array = as_dense(place(np.array(values)))
    assert reductions.histogram(array, reductions.summarise(array)).counts == [1, *[0] * 62, 1]


@pytest.mark.parametrize("shape", [(3, 4), (1, 1000), (700, 1), (515, 1031), (2, 70_001)])
@pytest.mark.parametrize("turn", [np.asarray, np.asfortranarray, np.flip])
def test_a_heat_map_has_each_block_s_mean_and_its_one_nan(place, shape, turn):
    rng = np.random.default_rng(shape)
    values = turn(rng.normal(1e4, 1, shape).astype("f4"))
    nan, inf = (np.unravel_index(flat, shape) for flat in rng.choice(values.size, 2, replace=False))
    values[nan], values[inf] = np.nan, -np.inf
    array = as_dense(place(values))
    heat = reductions.heat_map(array, reductions.summarise(array))
    for layer, index in (heat.has_nan, nan), (heat.has_inf, inf):
        assert np.argwhere(layer).tolist() == [list(np.floor_divide(index, heat.cell))]
    padded = np.ma.masked_all(np.multiply(heat.shades.shape, heat.cell))
    padded[: shape[0], : shape[1]] = np.ma.masked_invalid(values)
    means = padded.reshape(len(heat.shades), heat.cell[0], -1, heat.cell[1]).mean((1, 3))
    assert np.abs(heat.low + heat.shades * (heat.high - heat.low) - means).max() < 1e-9


def test_small_figures_are_not_shown_as_zero():
    small = np.array([1e-9, 3e-9])
    table = describe({"small": small})
    for shown in repr(describe(small)), repr(table), table._repr_html_():
        assert "2e-09" in shown
