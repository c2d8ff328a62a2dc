"""`python -m tests.checks.sanitizer.record [FOLDER]`, on a GPU: keeps compute-sanitizer's logs."""

import json
import re
import sys
import tempfile
from pathlib import Path

from tests.checks.faulty_kernels import build_library, in_parallel
from tests.checks.planted_faults import FAULTS
from tests.support.child import ROOT
from tests.support.kernel import Kernel

RECORDINGS = Path(__file__).with_name("recordings")
SANITIZED = [fault for fault in FAULTS if fault.flags.startswith("--sanitize")]
KEEP_FILES = """
from gpu_magics.checks.sanitizer import findings
read_results = findings.read_results
def keeping(folder, *rest):
    global kept
    log = (folder / "log").read_text()
    names = ["log", "events", "running", *(file.name for file in folder.glob("*.cu") if file.name in log)]
    kept = {name: (folder / name).read_text() for name in names}
    return read_results(folder, *rest)
findings.read_results = keeping
"""


def recording_of(fault, folder=RECORDINGS):
    return folder / f"{re.sub(r'[^a-z+]+', '-', fault.title.lower())}.json"


def record(fault, library, folder):
    with Kernel(FAULTY_LIBRARY=library) as kernel:
        kernel.run(fault.setup)
        kernel.run(KEEP_FILES)
        reply = kernel.attempt(f"%%cudacheck --warn {fault.flags}\n{fault.body}")
        print(reply.text, reply.traceback, reply.stderr)
        text = json.dumps(kernel.get("kept"), indent=1) + "\n"
        # The events hold offsets into the log, so the checkout's path gives way to one of the same length.
        recording_of(fault, folder).write_text(text.replace(str(ROOT), "/".ljust(len(str(ROOT)), "x")))


if __name__ == "__main__":
    target = Path(sys.argv[1]) if sys.argv[1:] else RECORDINGS
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        built = build_library(scratch)
        for finished in in_parallel(lambda fault: record(fault, built, target), SANITIZED):
            finished.result()
