"""Subscribing to scopes. A new kind of scope is a follower of its own, and one more row in this table."""

from contextlib import AbstractContextManager
from typing import Protocol

from gpu_magics.scopes.line_follower import LineFollower
from gpu_magics.scopes.scope import Kind, OnMove, Scope

_FOLLOWERS = {"line": LineFollower}


class Follower(Protocol):
    first: Scope | None  # the scope that was running when the block started

    def why_stopped(self) -> str:
        """Return a sentence if some moves were not reported. Ask before the block ends."""


def follow_scopes(kind: Kind, on_move: OnMove) -> AbstractContextManager[Follower]:
    """Inside the block, call `on_move(scope)` just before this thread starts or goes back to a scope.

    All work between two calls belongs to the scope of the first. The start and the end of the block make no
    call. An exception from `on_move` is raised in the user's code. Blocks can nest.
    """
    return _FOLLOWERS[kind](on_move)
