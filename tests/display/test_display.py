from xml.etree import ElementTree

import pytest
from wcwidth import wcswidth

from gpu_magics.display import units
from gpu_magics.display.bar import Segment, StackedBar
from gpu_magics.display.blocks import Folded, Headline, Note, Picture, Verbatim
from gpu_magics.display.chart import Chart, equal_runs
from gpu_magics.display.table import Column, Table

HOSTILE = '"><script>alert(1)</script>'


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (units.size(None), "unknown"),
        (units.size(0, signed=True), "0 B"),
        (units.size(1023), "1023 B"),
        (units.size(2**20 - 1), "1.00 MiB"),
        (units.size(1536 * 2**20), "1.50 GiB"),
        (units.size(-20 * 2**20), "-20.0 MiB"),
        (units.size(512 * 2**20, signed=True), "+512 MiB"),
        (units.duration(None), "unknown"),
        (units.duration(2.85e-6), "2.85 µs"),
        (units.duration(0.0099999), "10.0 ms"),
        (units.duration(0.99999), "1.00 s"),
        (units.duration(0.0100213, digits=4), "10.02 ms"),
        (units.percent(0.001), "<1%"),
        (units.percent(0.999), ">99%"),
        (units.counted(20000, "launch", "launches"), "20,000 launches"),
    ],
)
def test_units(shown, expected):
    assert shown == expected


@pytest.mark.parametrize(
    "block",
    [
        Headline(HOSTILE, f"`{HOSTILE}`"),
        Note(HOSTILE),
        Verbatim(HOSTILE),
        Folded(HOSTILE, [Note(HOSTILE)]),
        Picture(b"", HOSTILE, terminal_text=HOSTILE),
        Table([Column(HOSTILE)], [[HOSTILE]]),
        StackedBar([Segment(HOSTILE, 1, "red")], 2),
    ],
    ids=lambda block: type(block).__name__,
)
def test_text_stays_text(block):
    assert "<script" not in block.html()
    assert "&lt;script" in block.html()
    assert HOSTILE in block.text()


def test_text_columns_line_up_whatever_is_in_them():
    table = Table([Column("name"), Column("size", "number")], [["重み", "1 B"], ["a\nb\x1b", "100 MiB"]])
    lines = table.text().split("\n")
    assert len(lines) == 3
    assert len({wcswidth(line) for line in lines}) == 1


def test_a_charts_labels_stay_text():
    chart = Chart(100, 50)
    chart.text(0, 10, HOSTILE)
    chart.legend(0, 30, [(HOSTILE, "red")])
    assert list(ElementTree.fromstring(chart.picture("").svg).itertext()) == [HOSTILE, HOSTILE]


def test_equal_runs():
    assert list(equal_runs("aabccc")) == [("a", 0, 2), ("b", 2, 1), ("c", 3, 3)]


def test_a_bar_never_overflows():
    fitting, overfull = (StackedBar([Segment("a", amount, "red")], 10).text() for amount in (5, 50))
    assert len(fitting.splitlines()[0]) == len(overfull.splitlines()[0])
    assert (fitting.count("·"), overfull.count("·")) == (30, 0)
