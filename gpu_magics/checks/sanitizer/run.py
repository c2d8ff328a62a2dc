"""Running code under compute-sanitizer in a child process, so that a fault costs the notebook nothing."""

import ast
import linecache
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent
from typing import Any

import psutil

from gpu_magics.checks.check_report import CheckReport
from gpu_magics.checks.lines import failed_calls
from gpu_magics.checks.sanitizer import findings, log, needed_names
from gpu_magics.checks.sanitizer import job as files
from gpu_magics.checks.sanitizer import tool as sanitizer
from gpu_magics.checks.sanitizer.job import Job, Outcome
from gpu_magics.checks.status import pending
from gpu_magics.cuda.driver.contexts import contexts_in_use, current_context
from gpu_magics.cuda.error import CudaError
from gpu_magics.errors import BadType, BadValue, Unavailable

MOST_SHOWN_BYTES = 100_000  # of the log, and of each of the child's two outputs
# Allocating from the driver, or freeing to it, would spoil a capture.
_CAPTURING = {"begin_capture", "capture_begin", "CUDAGraph", "make_graphed_callables"}
_POOLS_KEPT = "The code captures a graph, so the pools stayed on, and overruns inside them are not seen."
_SEES = {
    "memcheck": "It looks for bad addresses and failed calls; see also racecheck, initcheck and synccheck.",
    "racecheck": "It looks at shared memory only, not at races in global memory.",
    "initcheck": "Copied variables count as initialised, so allocate in the code under test.",
    "synccheck": "It looks for barriers and warp calls that only some of their threads reach.",
}


def sanitize(
    code: str | Callable[[], object],
    tool: str = "memcheck",
    *,
    setup: str = "",
    timeout: float = 300,
    raises: bool = True,
) -> CheckReport:
    """Run `code` in a child process under compute-sanitizer, and raise what it finds as a `CudaError`.

    `code` is source, which sees the caller's variables, or a function without arguments. The child gets
    copies of the variables and functions that it uses, so nothing changes here, and a fault loses no context.
    `tool` is "memcheck", "racecheck", "initcheck" or "synccheck". `setup` is source that runs first, and
    makes what cannot be copied. The child is ended after `timeout` seconds. With `raises=False` the findings
    are in the report. Without a GPU the code is not run.
    """
    caller = sys._getframe(1)
    if not isinstance(setup, str) or not (isinstance(code, str) or callable(code)):
        raise BadType("code is source or a function without arguments, and setup is source")
    if isinstance(code, str):
        source, given = dedent(code), {**caller.f_locals}
    else:
        source, given = "function()", {"function": code}
    file = f"<sanitize {sha256(source.encode()).hexdigest()[:6]}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    report = sanitize_source(source, file, caller.f_globals, given, tool, dedent(setup), timeout)
    if raises and report.error:
        raise report._as_one_error()
    return report


def sanitize_source(
    source: str,
    file: str,
    namespace: dict[str, Any],
    given: dict[str, Any],
    tool: str,
    setup: str,
    timeout: float,
) -> CheckReport:
    """`given` holds variables that the source sees before those of `namespace`."""
    if tool not in sanitizer.TOOLS:
        raise BadValue(f"unknown tool {tool!r}; choose from {', '.join(sanitizer.TOOLS)}")
    if not timeout > 0:
        raise BadValue(f"timeout is a number of seconds above 0, not {timeout!r}")
    if reason := pending.why_nothing_to_check():
        return CheckReport("Not run: compute-sanitizer needs a GPU.", reason)
    if reason := sanitizer.why_no_sanitizer():
        raise Unavailable(reason)
    with suppress(CudaError):  # code that needs nothing from a lost context can still run
        if not pending.wait(contexts_in_use()):
            raise Unavailable("variables cannot be copied while a graph is being captured")
    with TemporaryDirectory(prefix="gpu_magics-") as name:
        folder = Path(name)
        job = _write_job(folder, source, file, namespace, given, setup)
        status = _run_child(folder, tool, timeout, job)
        sys.stdout.write(_beginning(folder / files.STDOUT))
        sys.stderr.write(_beginning(folder / files.STDERR))
        report = read_results(folder, tool, status, timeout)
    return report._say(report.summary, _POOLS_KEPT, "warning") if job.keeps_pools else report


def _write_job(
    folder: Path, source: str, file: str, namespace: dict[str, Any], given: dict[str, Any], setup: str
) -> Job:
    from gpu_magics.checks.sanitizer.packing import Packer  # needs the extra

    prelude, body = ast.parse(setup, files.SETUP_FILE), ast.parse(source, file)
    made_there = needed_names.globals_assigned(compile(prelude, files.SETUP_FILE, "exec")) - set(
        needed_names.inputs(prelude.body)
    )
    whole = ast.Module([*prelude.body, *body.body], [])
    with (folder / files.VARIABLES).open("wb") as parcel:
        packer = Packer(parcel, namespace, given)
        packer.pack(needed_names.inputs(whole.body), compile(whole, file, "exec"), made_there)
    sources = {**packer.sources, file: source, files.SETUP_FILE: setup}
    device = context.device if (context := current_context()) else None
    numba = "numba.cuda" in sys.modules or "numba" in source + setup
    job = Job(
        file, sources, packer.submodules(), list(sys.path), device, numba, bool(packer.words & _CAPTURING)
    )
    (folder / files.JOB).write_bytes(pickle.dumps(job))
    return job


def _run_child(folder: Path, tool: str, timeout: float, job: Job) -> int | None:
    """Its exit status; None if it ran out of time."""
    program = [sys.executable, "-P", "-u", "-m", __package__, str(folder)]
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    environment = {**os.environ, "PYTHONPATH": path, "PYTHONIOENCODING": "utf-8"}
    environment |= {} if job.keeps_pools else sanitizer.POOLS_OFF
    with (folder / files.STDOUT).open("wb") as stdout, (folder / files.STDERR).open("wb") as stderr:
        child = subprocess.Popen(
            [*sanitizer.command(tool, folder / files.LOG), *program],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env=environment,
            start_new_session=True,  # the stop button must not end the tool first, and orphan its child
        )
    try:
        return child.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if child.poll() is None:
            for descendant in psutil.Process(child.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    descendant.kill()
            child.kill()
            child.wait()


def read_results(folder: Path, tool: str, status: int | None, timeout: float) -> CheckReport:
    outcome = Outcome.read(*(_content(folder / file).decode() for file in (files.EVENTS, files.RUNNING)))
    reports = list(log.reports(_content(folder / files.LOG)))
    errors = list(findings.errors_in(reports, outcome, folder))
    remarks = list(dict.fromkeys(r.title for r in reports if not (r.call or findings.is_fault(r))))
    if outcome.stage == "variable" and outcome.raised and not errors:
        raise BadValue(
            f"`{outcome.variable}` cannot be rebuilt in the child process ({outcome.raised}); make it there, "
            f'with --setup "{outcome.variable} = ..."'
        )
    notes = [f"compute-sanitizer says: {remark}." for remark in remarks[:5]]
    if failure := _failure(outcome, status, timeout, found_faults=bool(errors)):
        failure.details, notes = [*notes, *failure.details], []
        errors.append(failed_calls.placed(failure, outcome.line))
    notes.append("It ran in a child process, on copies: nothing in this one has changed.")
    summary = f"{tool} may not have checked everything." if remarks else f"{tool} found nothing."
    shown_log = _beginning(folder / files.LOG)
    return CheckReport(summary, _SEES[tool], "warning" if remarks else "good", errors, notes, shown_log)


def _failure(outcome: Outcome, status: int | None, timeout: float, *, found_faults: bool) -> CudaError | None:
    """Why the code did not reach its end, unless a finding has said so."""
    if outcome.stage == "done":
        return None
    if outcome.raised:
        if found_faults and pending.speaks_of_cuda(outcome.raised):
            return None
        name, _, text = outcome.raised.partition(": ")
        return CudaError(name, f"raised in the child process: {text.strip()}", library=findings.LIBRARY)
    if status is None:
        advice = "Next: use less data, or raise the limit with `%config GpuMagics.sanitize_timeout`."
        description = f"the child process was ended after {timeout:g} s"
        return CudaError("Time limit", description, library=findings.LIBRARY, details=[advice])
    doing = {"start": "while starting", "variable": f"while rebuilding `{outcome.variable}`"}
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    description = f"the child process ended {doing.get(outcome.stage, 'before the code did')} ({how})"
    return CudaError("Aborted", description, library=findings.LIBRARY)


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def _beginning(file: Path) -> str:
    if not file.exists():
        return ""
    with file.open("rb") as opened:
        text = opened.read(MOST_SHOWN_BYTES).decode(errors="replace")
    left_out = file.stat().st_size - MOST_SHOWN_BYTES
    return f"{text}\n[and {left_out:,} more bytes]\n" if left_out > 0 else text
