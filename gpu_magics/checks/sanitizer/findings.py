"""Turning the log's many reports into a few errors."""

import linecache
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from pathlib import Path

from gpu_magics.checks.lines import failed_calls
from gpu_magics.checks.sanitizer import log
from gpu_magics.checks.sanitizer.job import Outcome, kernel_source
from gpu_magics.checks.sanitizer.tool import MOST_REPORTS
from gpu_magics.cuda.error import CudaError, error_for
from gpu_magics.cuda.kernel_names import shortened
from gpu_magics.cuda.statuses import explain
from gpu_magics.host import notebook

LIBRARY = "compute-sanitizer"
_FAULTS = re.compile(r"Invalid|Uninitialized|Race|Barrier|Host API|Out-of-range|Misaligned|Stack|Use-|Malloc")
_TELLS_NOTHING = re.compile(r"Current Value|Address 0x[0-9a-f]+$")
_ADDRESS = re.compile(r"(?: (?:at|to))? 0x[0-9a-f]+")


def is_fault(report: log.Report) -> bool:
    """Otherwise it is a failed call, or the tool speaking of itself."""
    return bool(report.sites or _FAULTS.match(report.title))


def errors_in(reports: Sequence[log.Report], outcome: Outcome, folder: Path) -> Iterator[CudaError]:
    """One for each kind of fault at each line of device code, in the order in which they first happened."""
    groups: defaultdict[object, list[log.Report]] = defaultdict(list)
    for report in filter(is_fault, reports):
        groups[report.title, report.kernel, *(site[:3] for site in report.sites)].append(report)
    for group in groups.values():
        error = _device_fault(group, folder, capped=len(reports) >= MOST_REPORTS)
        yield failed_calls.placed(error, outcome.line_at(group[0].offset))
    seen: set[object] = set()
    for report in reports:
        # The log has no successful calls, so a failed allocation may well have been retried.
        if failed_calls.matters(report.call, report.status) and report.status != failed_calls.OUT_OF_MEMORY:
            library = failed_calls.library_of(report.call)
            fatal, line = explain(report.status, library).fatal, outcome.line_at(report.offset)
            key = "fatal" if fatal else (report.call, report.status, line)
            if key not in seen and not (fatal and groups):  # after a fault every call fails
                seen.add(key)
                yield failed_calls.placed(_failed_call(report, library, fatal), line)


def _failed_call(report: log.Report, library: str, fatal: bool) -> CudaError:
    error = error_for(report.status, library, call="" if fatal else report.call)
    if fatal:  # to the child alone
        error.fatal, error.details = False, error.details[:1]
    return error


def _device_fault(group: list[log.Report], folder: Path, *, capped: bool) -> CudaError:
    first = min(group, key=_position)
    facts = _ADDRESS.sub("", " ".join(filterfalse(_TELLS_NOTHING.match, first.remarks)))
    threads = " and ".join(site.thread for site in first.sites if site.thread)
    who = f"thread{'s' * (' and ' in threads)} {threads} of block {first.block}" if threads else ""
    times = f"reported {len(group):,}{' or more' * capped} times" if len(group) > 1 else "reported once"
    details = [line for site in first.sites for line in _source_lines(site, folder)]
    if facts:
        details.append(f"{facts.rstrip('.').replace(' 1 bytes', ' 1 byte')}.")
    return CudaError(
        first.title,
        f"{times}, {'among them ' * (len(group) > 1)}for {who}" if who else times,
        library=LIBRARY,
        kernel=shortened(first.kernel) if first.kernel else None,
        details=details,
    )


def _position(report: log.Report) -> list[int]:
    """Threads report in any order. The lowest tells most about an index, though lower ones may not get to."""
    parts = (report.block, *(site.thread for site in report.sites))
    return [int(number) for part in parts for number in reversed(re.findall(r"\d+", part))]


def _source_lines(site: log.Site, folder: Path) -> list[str]:
    verb = f"{site.access} by thread {site.thread}" if site.access else "It happened"
    if not site.file:
        return [f"{verb} in code without line info; build it with `-lineinfo` to see the source line."]
    if (kept := kernel_source(folder, site.file)).name.startswith("kernel-") and kept.exists():
        where = f"line {site.line} of the kernel's source"
        text = "".join(kept.read_text(encoding="utf-8").split("\n")[site.line - 1 : site.line])
    else:
        where = str(notebook.current().place(site.file, site.line))
        text = linecache.getline(site.file, site.line)
    return [f"{verb} at {where}:", f"    {text.strip()}"] if text.strip() else [f"{verb} at {where}."]
