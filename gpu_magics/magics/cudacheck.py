"""%cudacheck and %%cudacheck, and the checks that follow a cell."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from IPython.display import display

from gpu_magics.errors import Refusal
from gpu_magics.host.notebook import CellRun
from gpu_magics.magics.call import Call, Magic
from gpu_magics.magics.flags import Flags

if TYPE_CHECKING:
    from gpu_magics.checks.check_report import CheckReport
    from gpu_magics.magics.session import Session

_SWITCH = ("on", "off")
_USAGE = """
%cudacheck [--warn]
%cudacheck [--warn] [--library LIB] EXPR
%cudacheck --explain CODE [--library LIB]
%cudacheck --auto on|off
%cudacheck --guard on|off
%%cudacheck [--warn] [--nan] [--inf] [--guard]
%%cudacheck [--warn] --sanitize [TOOL] [--setup STATEMENT]
"""
_DESCRIPTION = """\
Find CUDA errors, and the line that caused them.

Alone, it waits for the devices in use and raises what is pending. With an expression, it evaluates
that once and checks the status: an int, an enum, or cuda.bindings' (status, *values), whose values
it returns. On a cell, it waits after each line and raises at the line whose work failed, which
includes failed calls that a C++ library did not check. Errors are gpu_magics.CudaError."""

FLAGS = Flags("cudacheck", _USAGE, _DESCRIPTION)
FLAGS.add_argument("--warn", action="store_true", help="report, and do not raise")
FLAGS.add_argument(
    "--library",
    metavar="LIB",
    help="whose status an int is: runtime (the default), driver, cufft, cublas, cusolver, nvptxcompiler, "
    "cusparse, curand, nvrtc or nvjitlink",
)
FLAGS.add_argument("--explain", metavar="CODE", help="say what a status means, by number or by name")
FLAGS.add_argument("--auto", choices=_SWITCH, help="check after every cell")
FLAGS.add_argument("--nan", action="store_true", help="stop where a device array newly holds NaN")
FLAGS.add_argument("--inf", action="store_true", help="stop where a device array newly holds infinity")
FLAGS.add_argument(
    "--guard",
    nargs="?",
    const="cell",
    choices=(*_SWITCH, "cell"),
    metavar="on|off",
    help="put guard bytes round CuPy arrays allocated in the cell, or from now on, to catch overruns",
)
FLAGS.add_argument(
    "--sanitize",
    nargs="?",
    const="memcheck",
    choices=("memcheck", "racecheck", "initcheck", "synccheck"),
    metavar="TOOL",
    help="run the cell in a child process, on copies of its variables, under compute-sanitizer's memcheck "
    "(the default), racecheck, initcheck or synccheck",
)
FLAGS.add_argument("--setup", metavar="STATEMENT", help="with --sanitize: run this in the child first")


class _AfterCells:
    """Reports a fault once, under the cell in which it surfaced."""

    def __init__(self, session: Session) -> None:
        self.auto = False
        self.fatal_seen = False  # by a form of the magic that does not raise
        self._settings = session.settings
        self._context_lost = False

    def __call__(self, cell: CellRun) -> None:
        suspicious = self.fatal_seen or (isinstance(cell.error, Exception) and _may_use_cuda())
        if not self._context_lost and (self.auto or suspicious):
            with suppress(Refusal):
                self._check(cell)

    def _check(self, cell: CellRun) -> None:
        from gpu_magics.checks.status import check, pending

        error = pending.lost_context() if cell.error or self.fatal_seen else None
        self.fatal_seen = False
        if error is None and self.auto:
            report = check.device_report(search=False)
            if error := report.error:
                error.details[0] = "It comes from this cell's work; `%%cudacheck` finds the line."
                display(report)
        if error and error.fatal:
            self._context_lost = True
            if self._settings.fatal_error_panel:
                from gpu_magics.checks.status.lost_context import aftermath

                followed = cell.source.lstrip().startswith("%%cudacheck")
                display(
                    aftermath(error, line_is_known=followed and getattr(cell.error, "line", 0) is not None)
                )


def _may_use_cuda() -> bool:
    """Spares an ordinary mistake in an ordinary notebook the import of CUDA's bindings."""
    return any(
        name in sys.modules
        for name in ("cupy", "torch", "jax", "numba.cuda", "cuda.bindings", "gpu_magics.cuda")
    )


_hooks: WeakKeyDictionary[Session, _AfterCells] = WeakKeyDictionary()


def _install(session: Session) -> None:
    _hooks[session] = _AfterCells(session)
    session.cleanup.callback(session.notebook.cell_ended.subscribe(_hooks[session]))
    session.cleanup.callback(_remove_guard)


def _remove_guard() -> None:
    if guard := sys.modules.get("gpu_magics.checks.guard.guard"):
        guard.set_guard(False)


def _allow(call: Call, form: str, *allowed: str) -> None:
    for flag in "library", "explain", "auto", "nan", "inf", "guard", "sanitize", "setup":
        if getattr(call.flags, flag) not in (None, False) and flag not in allowed:
            call.refuse(f"--{flag} does not go with {form}; see %cudacheck?")


def _line(call: Call) -> object:
    from gpu_magics.checks.status import check
    from gpu_magics.cuda.statuses import explain

    flags = call.flags
    if call.text:
        _allow(call, "an expression", "library")
        return _check_expression(call)
    if flags.explain is not None:
        _allow(call, "--explain", "explain", "library")
        return call.finish(explain(flags.explain, flags.library))
    if flags.library:
        call.refuse("--library needs an expression, or --explain")
    _allow(call, "the line magic (%%cudacheck checks a cell)", "auto", "guard")
    if flags.guard == "cell":
        call.refuse("--guard needs on or off here")
    if flags.auto or flags.guard:
        return call.finish(_switch(call))
    return _conclude(call, _placed_here(call, check.device_report()))


def _check_expression(call: Call) -> object:
    from gpu_magics.checks.check_report import CheckReport
    from gpu_magics.checks.status import check
    from gpu_magics.cuda import statuses

    library = call.flags.library and statuses.known_library(call.flags.library)
    code, value = check.split_status(call.evaluate(call.text))
    meaning = statuses.explain(code, library)
    report = CheckReport(f"{meaning.name}:", f"{meaning.description}.", "good")
    if error := check.status_error(code, library):
        report.errors.append(error)
    return _conclude(call, _placed_here(call, report), value)


def _placed_here(call: Call, report: CheckReport) -> CheckReport:
    if report.error:
        code = call.compile(call.text or "None")
        typed = call.text and f"%cudacheck {call.text}"
        line = code.source.rstrip().count("\n") + 1
        report.error._at(call.session.notebook.place(code.file, line)._replace(source=typed))
    return report


def _switch(call: Call) -> CheckReport:
    from gpu_magics.checks.check_report import CheckReport
    from gpu_magics.checks.guard import guard
    from gpu_magics.checks.status import pending

    flags, said = call.flags, []
    no_gpu = pending.why_nothing_to_check() if "on" in (flags.auto, flags.guard) else None
    if flags.auto:
        _hooks[call.session].auto = flags.auto == "on" and not no_gpu
        said.append("Checking after every cell." if flags.auto == "on" else "No longer checking after cells.")
    if flags.guard:
        guard.set_guard(flags.guard == "on")
        said.append(f"New CuPy arrays get {'' if flags.guard == 'on' else 'no '}guard bytes.")
    if no_gpu:
        return CheckReport("Nothing to check.", no_gpu)
    return CheckReport(" ".join(said), notes=[guard.LIMITS] if flags.guard == "on" else [])


def _cell(call: Call) -> object:
    flags = call.flags
    if flags.sanitize:
        _allow(call, "--sanitize", "sanitize", "setup")
        return _sanitize(call)
    if flags.setup:
        call.refuse("--setup goes with --sanitize")
    _allow(call, "the cell magic", "nan", "inf", "guard")
    if flags.guard in _SWITCH:
        call.refuse(f"--guard {flags.guard} goes with the line magic; on a cell, write --guard alone")
    from gpu_magics.checks.lines.checked import checked

    _hooks[call.session].fatal_seen = flags.warn
    block = checked(flags.nan, flags.inf, bool(flags.guard), raises=not flags.warn)
    return call.run_inside(block, report_failure=flags.warn)


def _sanitize(call: Call) -> object:
    from gpu_magics.checks.sanitizer.run import sanitize_source

    code = call.code(may_await=False)
    setup = call.compile(call.flags.setup).source.lstrip("\n") if call.flags.setup else ""
    timeout = call.session.settings.sanitize_timeout
    report = sanitize_source(code.source, code.file, code.globals, {}, call.flags.sanitize, setup, timeout)
    return _conclude(call, report)


def _conclude(call: Call, report: CheckReport, value: object = None) -> object:
    if report.error and not call.flags.warn:
        if call.flags.variable:
            call.session.shell.user_ns[call.flags.variable] = report
        raise report._as_one_error()
    _hooks[call.session].fatal_seen |= bool(report.error and report.error.fatal)
    return call.finish(report, value)


MAGIC = Magic("cudacheck", FLAGS, line=_line, cell=_cell, takes_code=True, install=_install)
