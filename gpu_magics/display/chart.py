"""The one way to draw a chart. Positions are pixels from the top left corner."""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import groupby
from typing import Literal, TypeVar

from gpu_magics.display import colours
from gpu_magics.display.blocks import Picture, data_uri

Value = TypeVar("Value")
Box = tuple[float, float, float, float]  # left, top, width, height

LETTER_WIDTH = 6  # on average
HATCHED = "url(#hatch)"  # a fill, for memory that is cached
_HATCH_PATTERN = (
    '<pattern id="hatch" width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)">'
    f'<path d="M0 0h6v6H0z" fill="{colours.SKY}" opacity=".35"/><path d="M0 0h2v6H0z" fill="{colours.SKY}"/>'
    "</pattern>"
)


class Chart:
    """Collects shapes, later ones on top, and turns them into a `Picture`."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._shapes: list[str] = []

    def text(
        self, x: float, y: float, words: str, anchor: Literal["start", "middle", "end"] = "start"
    ) -> None:
        """Write `words` with their baseline at `y`."""
        self._shapes.append(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>')

    def boxes(self, boxes: Iterable[Box], fill: str = colours.GREY, opacity: float = 1) -> None:
        path = "".join("M{0:.4g} {1:.4g}h{2:.4g}v{3:.4g}H{0:.4g}z".format(*box) for box in boxes)
        if fill == HATCHED and _HATCH_PATTERN not in self._shapes:
            self._shapes.append(_HATCH_PATTERN)
        self._shapes.append(f'<path d="{path}" fill="{fill}" opacity="{opacity}"/>')

    def line(self, x1: float, y1: float, x2: float, y2: float, opacity: float = 1) -> None:
        """Draw a thin grey line, such as an axis or a tick."""
        path = f"M{x1:.4g} {y1:.4g}L{x2:.4g} {y2:.4g}"
        self._shapes.append(f'<path d="{path}" stroke="{colours.GREY}" opacity="{opacity}"/>')

    def ring(self, x: float, y: float, colour: str, outline: str) -> None:
        circle = f'<circle cx="{x:.1f}" cy="{y:.1f}" r="6" fill="none"'
        self._shapes.append(f'{circle} stroke="{outline}" stroke-width="4.5"/>')
        self._shapes.append(f'{circle} stroke="{colour}" stroke-width="2.5"/>')

    def background(self, image_uri: str) -> None:
        """Stretch an image over the whole chart, and keep its pixels sharp."""
        self._shapes.append(
            f'<image width="{self.width}" height="{self.height}" preserveAspectRatio="none" '
            f'style="image-rendering:pixelated" href="{image_uri}"/>'
        )

    def legend(self, x: float, y: float, entries: Iterable[tuple[str, str]]) -> float:
        """Draw a square and a label for each (label, fill), in one row. Return the x at which it ends."""
        for label, fill in entries:
            self.boxes([(x, y - 10, 11, 11)], fill)
            self.text(x + 15, y, label)
            x += 34 + LETTER_WIDTH * len(label)
        return x

    def picture(self, description: str, text: str = "") -> Picture:
        """Finish the chart. A terminal shows `text` instead."""
        svg = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{self.width}" height="{self.height}" '
            f'viewBox="0 0 {self.width} {self.height}" font-family="system-ui,sans-serif" font-size="11" '
            f'fill="{colours.GREY}">{"".join(self._shapes)}</svg>'
        )
        return Picture(svg.encode(), description, text)


def equal_runs(values: Iterable[Value]) -> Iterator[tuple[Value, int, int]]:
    """Yield (value, start, length) for each run of equal values, so that one box can draw many columns."""
    start = 0
    for value, run in groupby(values):
        yield value, start, (length := len(list(run)))
        start += length


def html_legend(entries: Iterable[tuple[str, str]], symbol: str = "■", style: str = "") -> str:
    """Write each (label, colour) as HTML, which wraps and follows the page's theme."""
    return " ".join(
        f'<span style="white-space:nowrap;margin-right:12px"><span style="color:{colour};{style}">{symbol}'
        f"</span> {escape(label)}</span>"
        for label, colour in entries
    )


def png_uri(rows: Sequence[bytes], palette: bytes) -> str:
    """Encode an image as a data URI. Each byte of a row is an index into `palette`, which is RGB triples."""
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 3, 0, 0, 0),
        b"PLTE" + palette,
        b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)),
        b"IEND",
    )
    framed = (
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks
    )
    return data_uri("image/png", b"\x89PNG\r\n\x1a\n" + b"".join(framed))
