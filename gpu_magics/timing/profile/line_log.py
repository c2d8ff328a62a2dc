"""When the user's code moved from line to line."""

import linecache
import sys
from array import array
from collections.abc import Callable
from traceback import walk_stack
from typing import NamedTuple

import numpy as np

from gpu_magics.host import notebook
from gpu_magics.host.notebook import Place
from gpu_magics.timing.spans import Integers

MOST_MOVES = 10_000_000
NOWHERE = Place("", 0, None, "(outside your lines)")
_SHORT_GAP = 3  # lines


class Moves(NamedTuple):
    """From `times[i]` on, the code was at `places[where[i]]`. The last time is the end of the block."""

    times: Integers
    where: Integers
    places: list[Place]  # NOWHERE, then in the order in which they first ran

    def place_at(self, times: Integers) -> Integers:
        return self.where.take(np.searchsorted(self.times, times, "right") - 1, mode="clip")


class LineLog:
    """`on_move` runs for every line of the user's, so it does as little as it can."""

    def __init__(self, clock: Callable[[], int]) -> None:
        self._log = log = array("q", [clock(), 0])  # a time and a place, in turn
        self._indexes: dict[tuple[str, int], int] = {}
        indexes, add, limit = self._indexes, log.fromlist, 2 * MOST_MOVES

        def on_move(file: str, line: int) -> None:
            if len(log) < limit:
                index = indexes.get((file, line)) or indexes.setdefault((file, line), len(indexes) + 1)
                add([clock(), index])

        self.on_move = on_move
        self._clock = clock
        self._callers = _running_magic_calls()

    def begin(self) -> None:
        """On the line that is running, which may be a call into a module and so make no move of its own."""
        frame = notebook.current().user_frame(sys._getframe())
        self._log[0] = self._clock()
        if frame is not None:
            self.on_move(frame.f_code.co_filename, frame.f_lineno)

    @property
    def full(self) -> bool:
        return len(self._log) >= 2 * MOST_MOVES

    def moves(self, ended: int) -> Moves:
        if self.full:
            self._log[-1] = 0
        log = np.frombuffer(self._log, "i8").reshape(-1, 2)
        log = log[: np.searchsorted(log[:, 0], ended, "right")]
        ran = list(self._indexes)[: log[:, 1].max()]
        times, where = log[:, 0], log[:, 1].astype("i4")
        # A body that awaits, or ends, hands back to the call of its magic. That time is still its own line's.
        kept = np.array([True, *(line not in self._callers for line in ran)])
        if not kept.all():
            times, where = times[kept[where]], (np.cumsum(kept, dtype="i4") - 1)[where[kept[where]]]
        places = _places([line for line in ran if line not in self._callers])
        return Moves(np.r_[times, ended], np.r_[where, np.int32(0)], [NOWHERE, *places])


def _running_magic_calls() -> set[tuple[str, int]]:
    lines = [(frame.f_code.co_filename, line) for frame, line in walk_stack(sys._getframe())]
    users = [line for line in lines if notebook.current().is_user_code(line[0])]
    return {line for line in users if "get_ipython().run_" in linecache.getline(*line)}


def _places(ran: list[tuple[str, int]]) -> list[Place]:
    """The lines that ran, then those that make them readable: the headers above them, and short gaps."""
    current = notebook.current()
    cells = {file: current.cell_number(file) for file in dict(ran)}
    known, context = set(ran), set()
    for file, line in ran:
        source = linecache.getlines(file)
        context |= {(file, number) for number in _headers(source, line)}
        following = [line + step for step in range(1, _SHORT_GAP + 2) if (file, line + step) in known]
        context |= {(file, number) for number in range(line + 1, min(following, default=0))}
    places = [
        Place(file, line, cells[file], linecache.getline(file, line).rstrip())
        for file, line in [*ran, *sorted(context - known)]
    ]
    return [place for index, place in enumerate(places) if index < len(ran) or place.source]


def _headers(source: list[str], line: int) -> list[int]:
    """The `def`, `for`, `else` and other lines under which this one is indented."""
    headers, depth = [], None
    for number in range(min(line, len(source)), 0, -1):
        text = source[number - 1]
        indent = len(text) - len(text.lstrip())
        if text.strip() and not text.lstrip().startswith("#") and (depth is None or indent < depth):
            headers.append(number)
            if not (depth := indent):
                break
    return headers
