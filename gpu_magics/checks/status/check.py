"""Checking one status, or everything that is pending on the devices."""

import os
import sys
from typing import Any, SupportsIndex

from gpu_magics.checks.check_report import CheckReport
from gpu_magics.checks.guard import guard
from gpu_magics.checks.status.failures import Locate, failure, take_last_status, why_nothing_to_check
from gpu_magics.cuda import statuses
from gpu_magics.cuda.driver.contexts import Context, contexts_in_use
from gpu_magics.cuda.error import CudaError, error_for
from gpu_magics.errors import BadType, require_bool
from gpu_magics.host import notebook
from gpu_magics.sync.wait import wait_for_gpu
from gpu_magics.variables.search import find_arrays

_debugging = os.environ.get("GPU_MAGICS_DEBUG") == "1"
_FROM_EARLIER_WORK = "It comes from earlier work; `%%cudacheck` or `checked()` finds the line."
_UNSEEN = (
    "Not seen: failed calls in a library with its own static runtime (nvcc's default), which `%%cudacheck` "
    "finds, and overruns that stay inside a memory pool, which `--guard` and `--sanitize` find."
)


def check(status: Any, library: str | None = None, *, raises: bool = True) -> Any:
    """Raise a `CudaError` with this call's file and line, unless `status` is success.

    `status` is an int, an enum, or cuda.bindings' `(status, *values)`, whose values are returned. An enum
    names its own library; an int is the runtime's unless `library` says otherwise. With `raises=False` the
    error goes to standard error, and the program continues.
    """
    code, value = _split_status(status)
    if (code or library is not None) and (error := _status_error(code, library, _caller)):
        _deliver(error, raises)
    return value


def check_device(*, raises: bool = True) -> CheckReport:
    """Wait for the devices in use, and raise the `CudaError` that is pending on one.

    Otherwise the report says what was checked. It starts no CUDA, and waits for nothing during a graph
    capture. With `raises=False` the error goes to standard error and into the report.
    """
    report = device_report(_caller)
    if report.error:
        _deliver(report.error, raises)
    return report


def debug_check(status: Any = None) -> None:
    """Call `check(status)` or `check_device()`, but only after `set_debug(True)` or GPU_MAGICS_DEBUG=1."""
    if _debugging:
        if status is None:
            check_device()
        else:
            check(status)


def set_debug(on: bool) -> None:
    """Switch `debug_check` on or off."""
    global _debugging
    _debugging = require_bool(on)


def _split_status(status: Any) -> tuple[Any, Any]:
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


def _status_error(code: SupportsIndex, library: str | None, locate: Locate) -> CudaError | None:
    if (status := statuses.explain(code, library)).ok:
        return None
    note = ""
    if library is None and statuses.library_of(code) is None:
        note = f"{status.code} was read as a status of the CUDA runtime; if it is not, name its library."
    return failure(status.code, status.library, locate(), note=note)


def status_report(status: Any, library: str | None, locate: Locate) -> tuple[CheckReport, Any]:
    """Return what `check` finds as a report, and the values that it returns."""
    code, value = _split_status(status)
    meaning, error = statuses.explain(code, library), _status_error(code, library, locate)
    return CheckReport(f"{meaning.name}:", f"{meaning.description}.", "good", [error] if error else []), value


def device_report(
    locate: Locate = lambda: None, origin: str = _FROM_EARLIER_WORK, *, search: bool = True
) -> CheckReport:
    """Return what `check_device` finds. `origin` is the first sentence of an error's details."""
    if reason := why_nothing_to_check():
        return CheckReport("Nothing to check.", reason)
    error: CudaError | None
    try:
        if not (contexts := contexts_in_use()):
            return CheckReport("Nothing to check.", "This process has not used a GPU yet.")
        if not wait_for_gpu(contexts):
            return CheckReport(
                "Not checked.", "A graph is being captured, and a wait would break it.", "warning"
            )
        if code := take_last_status(search=search):
            error = failure(code, "runtime", locate(), origin=origin)
        else:
            error = guard.find_overrun(lambda: find_arrays().arrays, locate, origin)
    except CudaError as fault:  # use the runtime's name for it, as the libraries do
        error = error_for(fault.code or 0, "runtime", place=locate(), origin=origin)
    if error:
        return CheckReport("A CUDA error is pending.", tone="bad", errors=[error])
    finished = f"All work on {named_devices(contexts)} has finished."
    return CheckReport("No CUDA error is pending.", finished, "good", notes=[_UNSEEN])


def named_devices(contexts: list[Context]) -> str:
    numbers = sorted({context.device for context in contexts})
    return f"GPU{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"


def _deliver(error: CudaError, raises: bool) -> None:
    if raises:
        raise error
    print(f"CudaError: {error}", file=sys.stderr)


def _caller() -> notebook.Place:
    frame = sys._getframe(1)
    while frame.f_globals is globals() and frame.f_back:
        frame = frame.f_back
    return notebook.current().place(frame.f_code.co_filename, frame.f_lineno)
