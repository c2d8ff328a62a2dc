"""The one record of which scope was running when. It joins a trace's records to the user's code."""

from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpu_magics.scopes.scope import Scope

MOST_MOVES = 10_000_000


class Moves(NamedTuple):
    """From `times[i]` until the next time, `scopes[where[i]]` was running."""

    times: np.ndarray
    where: np.ndarray
    scopes: list[Scope | None]  # None, which stands for no scope, then in the order in which they first ran

    def move_at(self, times: np.ndarray) -> np.ndarray:
        """Return, for each time, the position of the last move before it."""
        return (np.searchsorted(self.times, times, "right") - 1).clip(min=0)


class ScopeLog:
    """Give `on_move` to `follow_scopes`. The first move, and those beyond MOST_MOVES, are to no scope."""

    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self.clear()

    def clear(self) -> None:
        self._log = array("q", [self._clock(), 0])  # a time, a scope's index, a time, and so on
        self._indexes: dict[Scope, int] = {}

    def __len__(self) -> int:
        return len(self._log) // 2

    @property
    def full(self) -> bool:
        return len(self) >= MOST_MOVES

    def on_move(self, scope: Scope) -> None:
        if len(self._log) < 2 * MOST_MOVES:
            index = self._indexes.get(scope) or self._indexes.setdefault(scope, len(self._indexes) + 1)
            self._log.fromlist([self._clock(), index])

    def moves(self, until: int | None = None) -> Moves:
        log = np.array(self._log).reshape(-1, 2)
        if self.full:
            log[-1, 1] = 0
        if until is not None:
            log = log[: np.searchsorted(log[:, 0], until, "right")]
        return Moves(log[:, 0], log[:, 1].astype("i4"), [None, *self._indexes][: log[:, 1].max() + 1])
