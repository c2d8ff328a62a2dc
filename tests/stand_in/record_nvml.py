"""Records one real GPU's NVML replies: `python -m tests.stand_in.record_nvml tests/stand_in/nvml.json`."""

import json
import sys
from pathlib import Path

import cupy
import pynvml

QUERIES = {
    "UUID": (),
    "Name": (),
    "MigMode": (),
    "MemoryInfo": (),
    "MemoryInfo_v2": (pynvml.nvmlMemory_v2,),
    "ComputeRunningProcesses": (),
    "GraphicsRunningProcesses": (),
    "UtilizationRates": (),
    "CurrentClocksThrottleReasons": (),
}


def plain(reply):
    if isinstance(reply, list):
        return list(map(plain, reply))
    if hasattr(reply, "_fields_"):
        return {name: getattr(reply, name) for name, _ in reply._fields_}
    return vars(reply) if hasattr(reply, "__dict__") else reply


def main(path):
    held = cupy.empty(2**30, "u1")
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    replies = {
        name: plain(getattr(pynvml, f"nvmlDeviceGet{name.removesuffix('_v2')}")(handle, *arguments))
        for name, arguments in QUERIES.items()
    }
    replies["UUID"] = "GPU-00000000-0000-0000-0000-000000000000"  # the real one identifies a card
    recording = {"replies": replies, "cudaMemGetInfo": cupy.cuda.runtime.memGetInfo(), "held": held.nbytes}
    Path(path).write_text(json.dumps(recording, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
