"""Checking one status, or everything that is pending on the devices."""

import os
import sys
from operator import index
from typing import Any, SupportsIndex

from gpu_magics.checks.check_report import CheckReport
from gpu_magics.checks.guard import guard
from gpu_magics.checks.status import pending
from gpu_magics.cuda import statuses
from gpu_magics.cuda.driver.contexts import Context, contexts_in_use
from gpu_magics.cuda.error import CudaError, error_for
from gpu_magics.errors import BadType
from gpu_magics.host import notebook
from gpu_magics.host.notebook import Place

_debugging = os.environ.get("GPU_MAGICS_DEBUG") == "1"
_UNSEEN = (
    "Not seen: failed calls in a library with its own static runtime (nvcc's default), which `%%cudacheck` "
    "finds, and overruns that stay inside a memory pool, which `--guard` and `--sanitize` find."
)


def check(status: Any, library: str | None = None, *, raises: bool = True) -> Any:
    """Raise a `CudaError` with this call's file and line, unless `status` is success.

    `status` is an int, an enum, or the `(status, *values)` that cuda.bindings returns; then the value, or a
    tuple of several, comes back. An enum brings its library; an int is the runtime's unless `library` says
    otherwise. With `raises=False` the error goes to standard error, and the program carries on.
    """
    code, value = split_status(status)
    if (code or library is not None) and (error := status_error(code, library)):
        _deliver(error._at(_caller()), raises)
    return value


def check_device(*, raises: bool = True) -> CheckReport:
    """Wait for the devices in use, and raise the `CudaError` that is pending on one.

    Otherwise the report says what was checked. It starts no CUDA, and waits for nothing during a graph
    capture. With `raises=False` the error goes to standard error and into the report.
    """
    report = device_report()
    if report.error:
        _deliver(report.error._at(_caller()), raises)
    return report


def debug_check(status: Any = None) -> None:
    """Nothing until `set_debug(True)` or GPU_MAGICS_DEBUG=1; then `check(status)` or `check_device()`."""
    if _debugging:
        if status is None:
            check_device()
        else:
            check(status)


def set_debug(on: bool) -> None:
    """Switch `debug_check` on or off."""
    global _debugging
    _debugging = guard.require_switch(on)


def split_status(status: Any) -> tuple[Any, Any]:
    code, *values = status if isinstance(status, tuple) and status else (status,)
    if type(code) is bool or not (isinstance(code, int) or _is_integer(code)):
        kind = "None" if code is None else type(code).__name__
        raise BadType(f"a CUDA status is an int, an enum or a (status, *values) tuple, not {kind}")
    return code, tuple(values) if len(values) > 1 else values[0] if values else None


def _is_integer(code: object) -> bool:
    return (
        isinstance(code, SupportsIndex)
        and not getattr(code, "shape", ())
        and "int" in str(getattr(code, "dtype", "int"))
    )


def status_error(code: SupportsIndex, library: str | None) -> CudaError | None:
    status = statuses.explain(code, library)
    if status.ok:
        return None
    error = with_memory(error_for(status.code, status.library))
    if library is None and statuses.library_of(code) is None:
        error.details.append(
            f"{index(code)} was read as a status of the CUDA runtime; if it is not, name its library."
        )
    return error


def with_memory(error: CudaError) -> CudaError:
    """Add the one-line memory report where it helps."""
    if error.library == "cufft" or statuses.explain(error.code or 0, error.library).memory:
        from gpu_magics.memory.ledger.state import brief_report

        error.details.append(repr(brief_report("Memory")))
    return error


def device_report(*, search: bool = True) -> CheckReport:
    report = CheckReport()
    if reason := pending.why_nothing_to_check():
        return report._say("Nothing to check.", reason)
    try:
        if not (contexts := contexts_in_use()):
            return report._say("Nothing to check.", "This process has not used a GPU yet.")
        if not pending.wait(contexts):
            return report._say(
                "Not checked.", "A graph is being captured, and a wait would spoil it.", "warning"
            )
        error = pending.last_error(search=search)
        error = with_memory(error) if error else guard.earlier_overrun()
    except CudaError as fault:
        error = pending.as_runtime_error(fault)
    if error:
        error.details.insert(0, "It comes from earlier work; `%%cudacheck` or `checked()` finds the line.")
        report.errors.append(error)
    else:
        report.notes.append(_UNSEEN)
    return report._say(
        "No CUDA error is pending.", f"All work on {named_devices(contexts)} has finished.", "good"
    )


def named_devices(contexts: list[Context]) -> str:
    numbers = sorted({context.device for context in contexts})
    return f"GPU{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def _deliver(error: CudaError, raises: bool) -> None:
    if raises:
        raise error
    print(f"CudaError: {error}", file=sys.stderr)


def _caller() -> Place:
    frame = sys._getframe(1)
    while frame.f_globals is globals() and frame.f_back:
        frame = frame.f_back
    return notebook.current().place(frame.f_code.co_filename, frame.f_lineno)
