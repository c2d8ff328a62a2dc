from itertools import count

import numpy as np

from gpu_magics.scopes import scope_log
from gpu_magics.scopes.scope import Scope

FIRST, SECOND = Scope("line", ("cell", 1), None), Scope("line", ("cell", 2), None)


def running_at(times, until=None):
    log = scope_log.ScopeLog(count(0, 10).__next__)
    for scope in FIRST, SECOND, FIRST:
        log.on_move(scope)
    moves = log.moves(until)
    return [moves.scopes[index] for index in moves.where[moves.move_at(np.array(times))]]


def test_a_time_belongs_to_the_last_move_before_it():
    assert running_at([-5, 5, 10, 19, 20, 99]) == [None, None, FIRST, FIRST, SECOND, FIRST]


def test_moves_after_the_end_are_left_out():
    assert running_at([99], until=25) == [SECOND]


def test_work_beyond_a_full_log_belongs_to_no_scope(monkeypatch):
    monkeypatch.setattr(scope_log, "MOST_MOVES", 3)
    assert running_at([15, 99]) == [FIRST, None]
