"""A histogram and a heat map as display blocks. Their labels are HTML, so that they follow the theme."""

import struct
import zlib
from base64 import b64encode
from dataclasses import dataclass
from html import escape

import numpy as np
from numpy.typing import NDArray

from gpu_magics.arrays.statistics.reductions import HeatMap, Histogram
from gpu_magics.display import colours
from gpu_magics.display.blocks import Picture

WIDTH, HEIGHT = 384, 192
_NARROWEST = 128
_NAN, _INF = "#ff2b2b", "#ffffff"
_RAMP = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")  # five points of viridis
_SHADES = 64
_MOST_RINGS = 48  # more bad cells than this show by themselves
_BARS, _FILLS = " ▁▂▃▄▅▆▇█", "·░▒▓█"
_TEXT_CELLS = (8, 64)


def short(value: float, beside: float = 0) -> str:
    """Four digits, or as many as tell `value` from the one `beside` it. Integers are written whole."""
    if isinstance(value, int):
        return f"{value:,}"
    digits = next((n for n in range(4, 17) if f"{value:.{n - 1}g}" != f"{beside:.{n - 1}g}"), 17)
    return f"{value:.{4 if value == beside else digits}g}"


@dataclass(frozen=True)
class HistogramPicture:
    histogram: Histogram
    low: float
    high: float

    def text(self) -> str:
        counts = self.histogram.counts
        bars = "".join(_BARS[-(-count * (len(_BARS) - 1) // max(*counts, 1))] for count in counts)
        return f"{short(self.low, self.high)} {bars} {short(self.high, self.low)}"

    def html(self) -> str:
        counts = self.histogram.counts
        step = WIDTH / len(counts)
        heights = [max(count / max(*counts, 1) * HEIGHT, 2) if count else 0 for count in counts]  # one shows
        bars = "".join(
            f"M{(k + 0.08) * step:.1f} {HEIGHT}v-{height:.1f}h{step * 0.84:.1f}V{HEIGHT}z"
            for k, height in enumerate(heights)
            if height
        )
        drawing = f'<path d="{bars}" fill="#2b8fcb"/><path d="M0 {HEIGHT}H{WIDTH}" stroke="{colours.GREY}"/>'
        title = f"Finite values; the tallest bar is {max(counts):,}"
        ends = _ends(short(self.low, self.high), short(self.high, self.low))
        return _figure("gm-histogram", title, drawing, ends)


@dataclass(frozen=True)
class HeatPicture:
    heat_map: HeatMap
    slice_name: str  # "[3, :, :]"

    def text(self) -> str:
        heat = self.heat_map
        shades, nan, inf = (_coarser(layer) for layer in (heat.shades, heat.has_nan, heat.has_inf))
        fills = np.array(list(_FILLS))[np.round(shades * (len(_FILLS) - 1)).astype(int)]
        picture = np.where(nan > 0, "N", np.where(inf > 0, "I", fills))
        key = "; N: has NaN" * bool(nan.any()) + "; I: has inf" * bool(inf.any())
        return "\n".join([f"{self.slice_name}, low {_FILLS} high{key}", *map("".join, picture)])

    def html(self) -> str:
        heat = self.heat_map
        shades = np.round(heat.shades * (_SHADES - 1))
        rows, columns = np.multiply(shades.shape, heat.cell)
        width = int(np.clip(HEIGHT * columns / rows, _NARROWEST, WIDTH))  # an image keeps its proportions
        pixels = np.where(heat.has_nan, _SHADES, np.where(heat.has_inf, _SHADES + 1, shades))
        drawing = (
            f'<image width="{width}" height="{HEIGHT}" preserveAspectRatio="none" '
            f'style="image-rendering:pixelated" href="{_png(pixels)}"/>'
            + _rings(heat.has_inf, _INF, width)
            + _rings(heat.has_nan, _NAN, width)
        )
        ramp = (
            f'<img src="{_png(np.arange(_SHADES)[None])}" alt="to" width="96" height="9" style="height:9px">'
        )
        keys = [
            f'<span style="color:{colour};text-shadow:0 0 2px #000">●</span> {name}'
            for name, colour, where in (("NaN", _NAN, heat.has_nan), ("inf", _INF, heat.has_inf))
            if where.any()
        ]
        scale = f"{short(heat.low, heat.high)} {ramp} {short(heat.high, heat.low)}"
        means = "" if heat.cell == (1, 1) else f", as means of {heat.cell[0]:,} × {heat.cell[1]:,} blocks"
        return _figure(
            "gm-heat-map", self.slice_name + means, drawing, " &nbsp; ".join([scale, *keys]), width
        )


def _figure(name: str, title: str, drawing: str, legend: str, width: int = WIDTH) -> str:
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}">{drawing}</svg>'
    style = f"display:inline-block;vertical-align:top;width:{WIDTH}px;max-width:100%;margin:4px 20px 4px 0"
    return (
        f'<div class="{name}" style="{style};font-size:12px"><div style="opacity:0.75">{escape(title)}</div>'
        f"{Picture(svg.encode(), title).html()}<div>{legend}</div></div>"
    )


def _ends(left: str, right: str) -> str:
    return f'<span style="float:right">{right}</span>{left}'


def _rings(where: NDArray[np.bool_], colour: str, width: int) -> str:
    """One cell is two pixels wide, which is too little to notice."""
    places = (np.argwhere(where) + 0.5) / where.shape * (HEIGHT, width)
    return "".join(
        f'<circle cx="{x:.1f}" cy="{y:.1f}" r="6" fill="none" stroke="{stroke}" stroke-width="{pen}"/>'
        for y, x in (places if len(places) <= _MOST_RINGS else ())
        for stroke, pen in (("#fff" if colour == _NAN else "#000", 4.5), (colour, 2.5))
    )


def _coarser(layer: NDArray[np.float64] | NDArray[np.bool_]) -> NDArray[np.float64]:
    means = layer.astype(float)
    for axis, most in enumerate(_TEXT_CELLS):
        parts = np.array_split(means, min(most, means.shape[axis]), axis)
        means = np.stack([part.mean(axis) for part in parts], axis)
    return means


def _png(pixels: NDArray[np.float64] | NDArray[np.int64]) -> str:
    """A data URI. The pixels index the shades, then the colours of NaN and inf."""
    anchors = np.array([list(bytes.fromhex(colour[1:])) for colour in _RAMP])
    places = np.linspace(0, len(_RAMP) - 1, _SHADES)
    ramp = np.stack([np.interp(places, range(len(_RAMP)), channel) for channel in anchors.T], axis=1)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 3, 0, 0, 0),
        b"PLTE" + ramp.astype(np.uint8).tobytes() + bytes.fromhex(_NAN[1:] + _INF[1:]),
        b"IDAT" + zlib.compress(np.pad(pixels.astype(np.uint8), ((0, 0), (1, 0))).tobytes()),
        b"IEND",
    )
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return "data:image/png;base64," + b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()
