"""Building the check's report from the files that the child process left."""

import linecache
import re
import signal
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from pathlib import Path

from gpu_magics.checks.check_report import CheckReport
from gpu_magics.checks.sanitizer import job, log
from gpu_magics.checks.sanitizer.tool import MAX_REPORTS
from gpu_magics.checks.status.failures import mentions_cuda
from gpu_magics.cuda.driver.calls import OUT_OF_MEMORY
from gpu_magics.cuda.error import CudaError, error_for
from gpu_magics.cuda.failed_calls import is_failed_work, library_of
from gpu_magics.cuda.kernel_names import shortened
from gpu_magics.errors import BadValue
from gpu_magics.host import notebook

_LIBRARY = "compute-sanitizer"
_FAULTS = re.compile(r"Invalid|Uninitialized|Race|Barrier|Host API|Out-of-range|Misaligned|Stack|Use-|Malloc")
_UNHELPFUL = re.compile(r"Current Value|Address 0x[0-9a-f]+$")
_ADDRESS = re.compile(r"(?: (?:at|to))? 0x[0-9a-f]+")
_POOLS_KEPT = "The code captures a graph, so the pools stayed on, and overruns inside them are not seen."
_LIMITS = {
    "memcheck": "It looks for bad addresses and failed calls; see also racecheck, initcheck and synccheck.",
    "racecheck": "It looks at shared memory only, not at races in global memory.",
    "initcheck": "Copied variables count as initialised, so allocate in the code under test.",
    "synccheck": "It looks for barriers and warp calls that only some of their threads reach.",
}


def read_results(
    folder: Path,
    tool: str,
    status: int | None,
    timeout: float,
    keeps_pools: bool = False,
    differences: Sequence[str] = (),
) -> CheckReport:
    """Build the report. `status` is the child's exit status, or None if it ran out of time."""
    outcome = job.Outcome.read(folder)
    reports = list(log.reports(job.read_all(folder / job.LOG)))
    errors = list(_errors(reports, outcome, folder))
    if outcome.stage == "variable" and outcome.raised and not errors:
        raise BadValue(
            f"`{outcome.variable}` cannot be rebuilt in the child process ({outcome.raised}); make it there, "
            f'with --setup "{outcome.variable} = ..."'
        )
    remarks = list(dict.fromkeys(each.title for each in reports if not (each.call or _is_fault(each))))
    notes = [f"compute-sanitizer says: {remark}." for remark in remarks[:5]]
    if outcome.stage != "done" and not (errors and mentions_cuda(outcome.raised)):
        errors.append(_early_end(outcome, status, timeout, notes))
        notes = []
    if differences and errors:
        errors[0].description += f". The child process differs from this one: {' '.join(differences)[:-1]}"
    but = ", but the child process differs from this one" if differences else ""
    return CheckReport(
        f"{tool} may not have checked everything{but}." if remarks else f"{tool} found nothing{but}.",
        " ".join([*differences, _POOLS_KEPT if keeps_pools else _LIMITS[tool]]),
        "warning" if remarks or keeps_pools or differences else "good",
        errors,
        [*notes, "It ran in a child process, on copies: nothing in this one has changed."],
        job.read_start(folder / job.LOG),
    )


def _is_fault(report: log.Report) -> bool:
    """Other reports are failed calls, and the tool's messages about itself."""
    return bool(report.sites or _FAULTS.match(report.title))


def _errors(reports: Sequence[log.Report], outcome: job.Outcome, folder: Path) -> Iterator[CudaError]:
    """Yield an error for each kind of fault at each line of device code, then for each failed call."""
    groups: defaultdict[object, list[log.Report]] = defaultdict(list)
    for report in filter(_is_fault, reports):
        groups[report.title, report.kernel, *(site[:3] for site in report.sites)].append(report)
    for group in groups.values():
        yield _device_fault(group, folder, outcome.place_at(group[0].offset), len(reports) >= MAX_REPORTS)
    seen = set()
    context_lost = bool(groups)  # from then on every call fails, which is not worth reporting
    for report in reports:
        # The log has no successful calls, so a failed allocation may have been retried.
        if not is_failed_work(report.call, report.status) or report.status == OUT_OF_MEMORY:
            continue
        place = outcome.place_at(report.offset)
        error = error_for(report.status, library_of(report.call), call=report.call, place=place)
        if error.fatal and not context_lost:  # it is fatal only to the child, so it needs no restart
            context_lost = True
            name, text, causes = error.name, error.description, error.details[:1]
            yield CudaError(name, text, library=error.library, code=error.code, place=place, details=causes)
        elif not error.fatal and (key := (report.call, report.status, place)) not in seen:
            seen.add(key)
            yield error


def _early_end(outcome: job.Outcome, status: int | None, timeout: float, notes: list[str]) -> CudaError:
    if outcome.raised:
        name, _, text = outcome.raised.partition(": ")
        description = f"raised in the child process: {text.strip()}"
    elif status is None:
        name, description = "Time limit", f"the child process was ended after {timeout:g} s"
        notes = [*notes, "Next: use less data, or raise the limit with `%config GpuMagics.sanitize_timeout`."]
    else:
        when = {"start": "while starting", "variable": f"while rebuilding `{outcome.variable}`"}
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        name = "Aborted"
        description = f"the child process ended {when.get(outcome.stage, 'before the code did')} ({how})"
    return CudaError(name, description, library=_LIBRARY, place=outcome.place, details=notes)


def _device_fault(
    group: list[log.Report], folder: Path, place: notebook.Place | None, capped: bool
) -> CudaError:
    first = min(group, key=_thread_position)  # the lowest thread says most about a wrong index
    description = "reported once"
    if len(group) > 1:
        description = f"reported {len(group):,}{' or more' if capped else ''} times"
    if threads := [site.thread for site in first.sites if site.thread]:
        description += ", among them for " if len(group) > 1 else ", for "
        description += f"thread{'s' if threads[1:] else ''} {' and '.join(threads)} of block {first.block}"
    details = [line for site in first.sites for line in _source_lines(site, folder)]
    if remarks := _ADDRESS.sub("", " ".join(filterfalse(_UNHELPFUL.match, first.remarks))):
        details.append(f"{remarks.rstrip('.').replace(' 1 bytes', ' 1 byte')}.")
    kernel = shortened(first.kernel) if first.kernel else None
    return CudaError(first.title, description, library=_LIBRARY, kernel=kernel, place=place, details=details)


def _thread_position(report: log.Report) -> list[int]:
    parts = (report.block, *(site.thread for site in report.sites))
    return [int(number) for part in parts for number in reversed(re.findall(r"\d+", part))]


def _source_lines(site: log.Site, folder: Path) -> list[str]:
    verb = f"{site.access} by thread {site.thread}" if site.access else "It happened"
    if not site.file:
        return [f"{verb} in code without line info; build it with `-lineinfo` to see the source line."]
    if (saved := job.kernel_source(folder, site.file)).name.startswith("kernel-") and saved.exists():
        where = f"line {site.line} of the kernel's source"
        text = "".join(saved.read_text(encoding="utf-8").split("\n")[site.line - 1 : site.line])
    else:
        where = str(notebook.current().place(site.file, site.line))
        text = linecache.getline(site.file, site.line)
    return [f"{verb} at {where}:", f"    {text.strip()}"] if text.strip() else [f"{verb} at {where}."]
