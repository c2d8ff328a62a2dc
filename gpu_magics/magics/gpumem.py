"""%gpumem and %%gpumem, with the hooks for --watch and for the out-of-memory panel."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from IPython.display import display

from gpu_magics.host.notebook import CellRun
from gpu_magics.magics.call import Call, Magic
from gpu_magics.magics.flags import Flags

if TYPE_CHECKING:
    from gpu_magics.magics.session import Session
    from gpu_magics.memory.report.memory_report import MemoryReport
    from gpu_magics.memory.tracking.watch import Watch

FLAGS = Flags(
    "gpumem",
    usage="""
%gpumem [LABEL] [--device N] [--brief | --diff]
%gpumem --release [caches|errors|outputs|all]
%gpumem --watch on|off
%gpumem --live [--device N] [--interval SECONDS]
%gpumem --cluster CLIENT [--live]
%%gpumem [--lines]
""",
    description="""\
Where the GPU's memory went: to which process, which library's pool, and which variable, including
those that only IPython's output history or the last exception keeps alive. Looking starts no CUDA.

As a cell magic: the cell's change and true peak of bytes in use, and the headroom left at the peak.
It resets PyTorch's max_memory_allocated().

In Python: memory_report(), memory_state(), release_memory(), track_memory().""",
)
FLAGS.add_argument("--device", type=int, metavar="N", help="only this GPU, as CUDA numbers them")
FLAGS.add_argument("--brief", action="store_true", help="one line of used, free and total (MB is 2^20 bytes)")
FLAGS.add_argument("--diff", action="store_true", help="what changed since the last report")
FLAGS.add_argument(
    "--release",
    nargs="?",
    const="caches",
    choices=("caches", "errors", "outputs", "all"),
    metavar="WHAT",
    help="empty the caches; with errors, outputs or all, first drop the last exception or the outputs that "
    "hold device memory. Never a variable that you assigned",
)
FLAGS.add_argument("--watch", choices=("on", "off"), help="a line of change and peak after each cell")
FLAGS.add_argument("--live", action="store_true", help="a chart that moves, also while a cell is busy")
FLAGS.add_argument("--interval", type=float, metavar="SECONDS", help="between the samples of --live")
FLAGS.add_argument("--cluster", metavar="CLIENT", help="the workers of this Dask client")
FLAGS.add_argument("--lines", action="store_true", help="for %%%%gpumem: change and peak of each line")

# Each form of the line magic, by the flag that selects it, with the other flags that it takes.
_FORMS = {
    "live": {"device", "interval", "cluster"},
    "cluster": {"device"},
    "release": set(),
    "watch": set(),
    "brief": {"device"},
    "diff": {"device"},
    "": {"device"},
}
_OWN_FLAGS = (*filter(None, _FORMS), "device", "interval", "lines")


class _State:
    """What one session remembers."""

    def __init__(self, session: Session) -> None:
        self.last_report: MemoryReport | None = None
        self._session = session
        self._watch: Watch | None = None

    def watch(self, watch: Watch | None) -> None:
        if self._watch:
            self._watch.close()
        self._watch = watch

    def cell_started(self, cell: CellRun) -> None:
        if self._watch:
            self._watch.begin()

    def cell_ended(self, cell: CellRun) -> None:
        if self._watch and (line := self._watch.end()):
            # Raw, because IPython's formatters would take a good part of what watching costs.
            display({"text/plain": repr(line), "text/html": line._repr_html_()}, raw=True)
        if cell.error is not None and self._session.settings.out_of_memory_panel:
            _explain(cell.error)


_states: dict[Session, _State] = {}


def _install(session: Session) -> None:
    state = _states[session] = _State(session)
    session.cleanup.callback(_states.pop, session)
    session.cleanup.callback(state.watch, None)
    session.notebook.cell_started.subscribe(state.cell_started)
    session.notebook.cell_ended.subscribe(state.cell_ended)


def _explain(error: BaseException) -> None:
    # A NameError or the like is not worth loading the machinery for.
    if isinstance(error, (MemoryError, RuntimeError, ValueError)) or type(error).__module__ != "builtins":
        from gpu_magics.memory.report.out_of_memory import explain_out_of_memory

        if panel := explain_out_of_memory(error):
            display(panel)


def _given(call: Call) -> list[str]:
    return [
        name for name in _OWN_FLAGS if (value := getattr(call.flags, name)) is not None and value is not False
    ]


def _form(call: Call) -> str:
    given = _given(call)
    form = next(form for form in _FORMS if form in given or not form)
    for name in (name for name in given if name != form and name not in _FORMS[form]):
        if name == "lines":
            call.refuse("--lines belongs to the cell magic, %%gpumem")
        call.refuse(
            "--interval belongs to --live" if name == "interval" else f"--{name} does not go with --{form}"
        )
    if call.text and form in ("release", "watch"):
        call.refuse(f"--{form} takes no label, and {call.text!r} is not one of its choices")
    return form


def _line(call: Call) -> object:
    form, flags, state = _form(call), call.flags, _states[call.session]
    if form in ("live", "cluster"):
        from gpu_magics.magics import gpumem_live

        return gpumem_live.run(call)
    if form == "release":
        from gpu_magics.memory.report.release import release_memory

        return call.finish(release_memory(flags.release))
    if form == "brief":
        from gpu_magics.memory.ledger.state import brief_report

        return call.finish(brief_report(call.text, flags.device))
    if form == "watch":
        from gpu_magics.memory.tracking.watch import Watch, WatchSwitch

        state.watch(Watch() if flags.watch == "on" else None)
        return call.finish(WatchSwitch(flags.watch == "on"))
    earlier, report = state.last_report, _report(call)
    state.last_report = report
    if form != "diff":
        return call.finish(report)
    first = "There was no earlier report to compare with. The next `%gpumem --diff` starts from this one."
    return call.finish(report.since(earlier) if earlier else replace(report.since(report), notes=[first]))


def _report(call: Call) -> MemoryReport:
    from gpu_magics.memory.report.memory_report import hidden_roots, take_report

    namespace = call.session.notebook.namespace()
    if call.local_ns is not call.session.shell.user_ns:
        namespace = {**namespace, **call.local_ns}
    return take_report(call.text, call.flags.device, namespace, hidden_roots())


def _cell(call: Call) -> object:
    for name in (name for name in _given(call) if name != "lines"):
        call.refuse(f"--{name} belongs to the line magic; the cell magic takes only --lines")
    if call.text:
        call.refuse(f"{call.text!r} is not a flag; the code goes on the lines below")
    from gpu_magics.memory.tracking.track_memory import track_memory

    return call.run_inside(track_memory(lines=call.flags.lines), report_failure=True)


MAGIC = Magic("gpumem", FLAGS, _line, _cell, install=_install)
