"""A stacked bar with its legend. It is HTML and not a `Chart`, so that each segment has a tooltip."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import accumulate, cycle, pairwise
from typing import NamedTuple

from gpu_magics.display import colours
from gpu_magics.display.chart import html_legend

_TRACK = (
    f"height:14px;max-width:720px;margin:4px 0;border-radius:3px;overflow:hidden;background:{colours.TRACK}"
)
_TEXT_WIDTH = 60
_TEXT_FILLS = "█▒▓░#=+*"


class Segment(NamedTuple):
    label: str  # with its figure: "CuPy in use 1.00 GiB"
    amount: float
    colour: str


@dataclass(frozen=True)
class StackedBar:
    """Segments from left to right, as shares of `total`. The rest of the bar is empty."""

    segments: Sequence[Segment]
    total: float

    def text(self) -> str:
        edges = [0, *(round(end * _TEXT_WIDTH) for end in accumulate(self._shares()))]
        bar = "".join(fill * (end - start) for fill, (start, end) in zip(cycle(_TEXT_FILLS), pairwise(edges)))
        legend = "  ".join(f"{fill} {part.label}" for fill, part in zip(cycle(_TEXT_FILLS), self.segments))
        return f"[{bar:·<{_TEXT_WIDTH}}]\n{legend}".rstrip()

    def html(self) -> str:
        parts = "".join(
            f'<div title="{escape(part.label)}" '
            f'style="float:left;height:14px;width:{share:.3%};background:{part.colour}"></div>'
            for part, share in zip(self.segments, self._shares(), strict=True)
        )
        legend = html_legend((part.label, part.colour) for part in self.segments)
        return f'<div style="{_TRACK}">{parts}</div><div style="font-size:90%">{legend}</div>'

    def _shares(self) -> list[float]:
        amounts = [max(part.amount, 0) for part in self.segments]
        whole = max(self.total, sum(amounts)) or 1
        return [amount / whole for amount in amounts]
