"""The checks that run after a notebook's cell. Loading the extension imports this, so it imports little."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from gpu_magics.errors import Refusal, Unavailable, require_bool
from gpu_magics.host.notebook import CellRun, Notebook

if TYPE_CHECKING:
    from gpu_magics.cuda.error import CudaError

_hook: AfterCells | None = None


def set_auto_check(on: bool) -> None:
    """Check for CUDA errors after every cell, or stop doing so.

    A fault is shown once, under the cell that caused it. It needs `%load_ext gpu_magics`. Without a GPU it
    does nothing.
    """
    from gpu_magics.checks.status import failures

    if _hook is None:
        raise Unavailable("checking after cells needs a notebook in which `%load_ext gpu_magics` has run")
    _hook.auto = require_bool(on) and not failures.why_nothing_to_check()


def note_errors(errors: Iterable[CudaError], *, line_is_known: bool = True) -> None:
    """Have a lost context explained after this cell, even if the cell does not raise."""
    for error in errors:
        if _hook and error.fatal:
            _hook.saw_fatal, _hook.line_is_known = True, line_is_known and error.line is not None


class AfterCells:
    """Inside `with`, shows the automatic check's errors, and a panel when the context is first lost."""

    def __init__(
        self, notebook: Notebook, show: Callable[[object], object], wants_panel: Callable[[], bool]
    ) -> None:
        self._notebook, self._show, self._wants_panel = notebook, show, wants_panel
        self.auto = self.saw_fatal = self.line_is_known = self._context_lost = False

    def __enter__(self) -> None:
        global _hook
        _hook, self._unsubscribe = self, self._notebook.cell_ended.subscribe(self._cell_ended)

    def __exit__(self, *exception: object) -> None:
        global _hook
        _hook = None
        self._unsubscribe()

    def _cell_ended(self, cell: CellRun) -> None:
        if not self._context_lost and (self.auto or self.saw_fatal or isinstance(cell.error, Exception)):
            with suppress(Refusal):
                self._check(failed=self.saw_fatal or cell.error is not None)
        self.saw_fatal = self.line_is_known = False

    def _check(self, *, failed: bool) -> None:
        from gpu_magics.checks.status import failures

        fatal = failures.fatal_status() if failed else 0
        if self.auto and not fatal:
            from gpu_magics.checks.status.check import device_report

            origin = "It comes from this cell's work; `%%cudacheck` finds the line."
            report = device_report(origin=origin, search=False)
            if error := report.error:
                self._show(report)
                fatal = (error.code or 0) if error.fatal else 0
        self._context_lost = bool(fatal)
        if fatal and self._wants_panel():
            from gpu_magics.checks.status.lost_context import lost_context

            self._show(lost_context(fatal, line_is_known=self.line_is_known))
