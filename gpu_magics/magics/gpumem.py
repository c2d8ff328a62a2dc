"""%gpumem and %%gpumem, and the hook that shows the out-of-memory panel."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from IPython.display import display

import gpu_magics
from gpu_magics.host.notebook import CellRun
from gpu_magics.magics import gpumem_live
from gpu_magics.magics.call import Call, Magic
from gpu_magics.magics.flags import TEXT, Flag, Flags
from gpu_magics.magics.session import Session

if TYPE_CHECKING:
    from gpu_magics.memory.report.memory_report import MemoryReport
    from gpu_magics.memory.tracking.watch import Watch

_line_flag = partial(Flag, only="line")
_CHARTS = ("--live", "--cluster")
_ACTIONS = (*_CHARTS, "--release", "--watch")
FLAGS = Flags(
    "gpumem",
    """
%gpumem [LABEL] [--device N] [--brief | --diff]
%gpumem --release [caches|errors|outputs|all]
%gpumem --watch on|off
%gpumem --live [--device N] [--interval SECONDS]
%gpumem --cluster CLIENT [--live]
%%gpumem [--lines]
""",
    """\
Show who holds the GPU's memory: which process, which library's pool and which variable. That includes
arrays that only IPython's output history or the last exception keeps alive. It starts no CUDA.

As a cell magic, show the cell's change and peak of bytes in use, and how much was left at the peak.
This resets PyTorch's max_memory_allocated().

In Python: memory_report(), brief_report(), release_memory(), watch_memory(), track_memory().""",
    _line_flag(
        "--device",
        "only this GPU, as CUDA numbers them",
        "N",
        int,
        excludes=("--cluster", "--release", "--watch"),
    ),
    _line_flag("--brief", "one line of used, free and total (MB is 2^20 bytes)", excludes=_ACTIONS),
    _line_flag("--diff", "what changed since the last report", excludes=(*_ACTIONS, "--brief")),
    _line_flag(
        "--release",
        "empty the caches; with errors, outputs or all, first drop the last exception or the outputs that "
        "hold device memory. It never deletes your variables",
        "WHAT",
        choices=("caches", "errors", "outputs", "all"),
        bare="caches",
        excludes=(*_CHARTS, TEXT),
    ),
    _line_flag(
        "--watch",
        "a line of change and peak after each cell",
        choices=("on", "off"),
        excludes=(*_CHARTS, "--release", TEXT),
    ),
    _line_flag("--live", "a chart that updates, also while a cell is running"),
    _line_flag("--interval", "between the samples of --live", "SECONDS", float, needs=("--live",)),
    _line_flag("--cluster", "the workers of this Dask client", "CLIENT"),
    Flag("--lines", "for %%gpumem: change and peak of each line", only="cell"),
    text="a label",
)


@dataclass
class _State:
    last_report: MemoryReport | None = None
    watch: Watch | None = None


_states: dict[Session, _State] = {}


def _install(session: Session) -> None:
    _states[session] = _State()
    session.cleanup.callback(_states.pop, session)
    session.notebook.cell_ended.subscribe(partial(_show_panel, session))


def _show_panel(session: Session, cell: CellRun) -> None:
    if (error := cell.error) is None or not session.settings.out_of_memory_panel:
        return
    # A NameError or the like cannot mean out of memory, so it should not cost the import.
    possible = (
        isinstance(error, (MemoryError, RuntimeError, ValueError)) or type(error).__module__ != "builtins"
    )
    if possible and (panel := gpu_magics.explain_out_of_memory(error)):
        display(panel)


def _line(call: Call) -> object:
    flags, state = call.flags, _states[call.session]
    if flags.live or flags.cluster is not None:
        return gpumem_live.run(call)
    if flags.release:
        return call.finish(gpu_magics.release_memory(flags.release))
    if flags.brief:
        return call.finish(gpu_magics.brief_report(call.text, flags.device))
    if flags.watch:
        from gpu_magics.memory.tracking.watch import WatchSwitch

        if state.watch:
            state.watch.close()
        state.watch = gpu_magics.watch_memory() if flags.watch == "on" else None
        return call.finish(WatchSwitch(flags.watch == "on"))
    from gpu_magics.variables.in_scope import variables_in_scope

    # The globals come first, so that an array is named after a global where it can be.
    variables = {**call.session.notebook.namespace(), **variables_in_scope()}
    report = gpu_magics.memory_report(call.text, device=flags.device, namespace=variables, hidden=True)
    earlier, state.last_report = state.last_report, report
    return call.finish(report.since(earlier) if flags.diff else report)


def _cell(call: Call) -> object:
    return call.run_inside(gpu_magics.track_memory(lines=call.flags.lines), report_failure=True)


MAGIC = Magic("gpumem", FLAGS, _line, _cell, install=_install)
