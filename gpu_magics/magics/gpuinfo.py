"""The %gpuinfo magic."""

import gpu_magics
from gpu_magics.magics.call import Call, Magic
from gpu_magics.magics.flags import Flag, Flags

_FLAGS = Flags(
    "gpuinfo",
    "%gpuinfo [--device N]",
    """Show the devices, which features work here, and what to install for the rest.

For each device: its name, compute capability, SMs, FP32 cores, clocks, memory and peak bandwidth.
It does not initialize CUDA. In Python: gpu_magics.device_info().""",
    Flag("--device", "only this device", "N", int),
)


def _line(call: Call) -> object:
    if call.text:
        call.refuse(f"{call.text!r} is not a flag; a device is chosen with --device N")
    return call.finish(gpu_magics.device_info(call.flags.device))


MAGIC = Magic("gpuinfo", _FLAGS, _line)
