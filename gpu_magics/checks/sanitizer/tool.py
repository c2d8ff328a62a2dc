"""Finding compute-sanitizer, and building its command line."""

import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from gpu_magics.cuda import presence

MAX_REPORTS = 1000  # there is one for every thread at fault
TOOLS = {
    # Padding keeps an overrun from landing in the next allocation.
    "memcheck": ["--padding=512", "--report-api-errors=explicit"],
    "racecheck": ["--racecheck-report=hazard"],  # its default summary names no thread
    "initcheck": [],
    "synccheck": [],
}


def executable() -> str | None:
    """Find compute-sanitizer. A toolkit's is more likely to suit the driver than the wheel's."""
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    wheel = Path(sysconfig.get_path("platlib"), "nvidia", "cu13", "compute-sanitizer")
    folders = [*os.get_exec_path(), str(Path(toolkit, "bin")), str(wheel)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def why_no_sanitizer() -> str | None:
    if executable() and find_spec("cloudpickle"):
        return None
    return f"Running under compute-sanitizer {presence.needs_extra('sanitizer')}."


def command(tool: str, log: Path) -> list[str]:
    return [
        str(executable()),
        f"--tool={tool}",
        *TOOLS[tool],
        f"--log-file={str(log).replace('%', '%%')}",
        f"--print-limit={MAX_REPORTS}",
        "--show-backtrace=device",
        "--strip-paths=no",
        "--target-processes=application-only",  # not the compilers that the code starts
        "--check-exit-code=no",
        "--require-cuda-init=no",
    ]
