"""Gives each kernel, copy and wait to the scope that was running when the host asked for it.

Nothing here depends on the kind of scope. A table is made by grouping scopes, as by_line.py does.
"""

import re
from collections.abc import Mapping

import numpy as np

from gpu_magics.cuda.cupti.records import COPY, KERNEL, TO_HOST, Records, Rows
from gpu_magics.scopes.scope_log import Moves
from gpu_magics.timing import spans
from gpu_magics.timing.spans import Integers
from gpu_magics.timing.trace_records import call_times, queue_times

_SYNC = re.compile(r".*Synchronize")
_BLOCKING_COPY = re.compile(r"cu(da)?Memcpy(?!.*Async)")
_TOTALS = np.dtype(
    [("host", "f8"), ("busy", "f8"), ("launches", "i8"), ("syncs", "i8"), ("waited", "f8"), ("copied", "i8")]
)


class Attribution:
    """The user's work and waits, each with its index in `moves.scopes`. The last move ends the block.

    What happened in `own_spans`, or in a scope for which `ours` is true, counts as our `overhead` instead.
    """

    def __init__(
        self,
        records: Records,
        moves: Moves,
        ours: Integers,
        own_spans: list[int],
        functions: Mapping[int, str],
    ) -> None:
        self.began, self.ended = began, ended = int(moves.times[0]), int(moves.times[-1])

        def scope_at(times: Integers) -> Integers:
            return moves.where.take(moves.move_at(times))

        def is_users(times: Integers) -> Integers:
            return np.asarray(
                (times >= began) & (spans.span_index(own_spans, times) < 0) & ~ours[scope_at(times)]
            )

        work, (queued, known) = records.work, queue_times(records)
        if not (users := is_users(queued)).all():
            work, queued, known = work[users], queued[users], known[users]
        # The GPU runs behind the host, so the time at which work started does not tell its scope.
        self.work, self.queued, self.work_scopes = work, queued, np.where(known, scope_at(queued), 0)

        waits, is_sync = _waits(records.calls, work, functions)
        users = is_users(call_times(waits)) & (waits["start"] <= ended)
        self.waits, self._is_sync = waits[users], is_sync[users]
        self._wait_scopes = scope_at(call_times(self.waits))

        own = np.array(own_spans[: len(own_spans) // 2 * 2], "i8").reshape(-1, 2)
        own = own[(own[:, 0] >= began) & (own[:, 0] < ended)]
        host = np.bincount(moves.where[:-1], np.diff(moves.times), len(ours))
        self._host = (host - np.bincount(scope_at(own[:, 0]), own[:, 1] - own[:, 0], len(ours))).clip(min=0)
        self.overhead = float(np.diff(own).sum() + self._host[ours].sum()) / 1e9

    def totals(self, groups: Integers, count: int) -> Rows:
        """Add up the figures of `count` groups. `groups` has the group of each scope."""
        work, work_groups, wait_groups = self.work, groups[self.work_scopes], groups[self._wait_scopes]
        copies = work["kind"] == COPY
        totals = np.zeros(count, _TOTALS)
        totals["host"] = np.bincount(groups, self._host, count) / 1e9
        totals["busy"] = spans.covered_by_group(work, work_groups, count)
        totals["launches"] = np.bincount(work_groups[work["kind"] == KERNEL], minlength=count)
        totals["syncs"] = np.bincount(wait_groups[self._is_sync], minlength=count)
        totals["waited"] = spans.covered_by_group(self.waits, wait_groups, count)
        totals["copied"] = np.bincount(work_groups[copies], work["bytes"][copies], count)
        return totals


def _waits(calls: Rows, work: Rows, functions: Mapping[int, str]) -> tuple[Rows, Integers]:
    """Return the calls in which the host waited, and which of them count as a sync.

    Even an async copy to the host can wait for earlier kernels. But libraries synchronize after such a
    copy, so only a blocking copy counts as a sync itself.
    """
    called = np.unique(calls["function"]).tolist()
    syncs, blocking = (
        [function for function in called if pattern.match(functions.get(function, ""))]
        for pattern in (_SYNC, _BLOCKING_COPY)
    )
    downloads = work["correlation"][(work["kind"] == COPY) & np.isin(work["direction"], TO_HOST)]
    waits = calls[np.isin(calls["function"], syncs) | np.isin(calls["correlation"], downloads)]
    # A runtime call and the driver call inside it have the same correlation id. Keep the first.
    waits = waits[np.sort(np.unique(waits["correlation"], return_index=True)[1])]
    return waits, np.isin(waits["function"], syncs + blocking)
