"""Subscribing to scopes. A new kind of scope is a follower of its own, and one more row in this table."""

from contextlib import AbstractContextManager

from gpu_magics.scopes.line_follower import LineFollower
from gpu_magics.scopes.scope import Kind, OnMove, Scope

_FOLLOWERS = {"line": LineFollower}


def follow_scopes(kind: Kind, on_move: OnMove) -> AbstractContextManager[Scope | None]:
    """Inside the block, call `on_move(scope)` just before this thread starts or goes back to a scope.

    All work between two calls belongs to the scope of the first. `as` gives the scope that is running when
    the block starts, and the last scope ends with the block: neither makes a call. An exception from
    `on_move` is raised in the user's code. Blocks can nest.
    """
    return _FOLLOWERS[kind](on_move)
