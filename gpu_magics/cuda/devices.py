"""The GPUs as the user's code numbers them. Before CUDA has started, the numbers are predicted from NVML."""

import os
from collections.abc import Sequence
from functools import cache
from numbers import Integral
from typing import NamedTuple

from gpu_magics.cuda import nvml
from gpu_magics.cuda.driver import calls, contexts
from gpu_magics.cuda.hardware import device_name
from gpu_magics.errors import BadType, BadValue, Unavailable


class Device(NamedTuple):
    number: int  # CUDA's ordinal
    name: str
    uuid: str  # without NVML's "GPU-" or "MIG-"
    gpu: nvml.Gpu | None  # None where NVML does not know it


def visible() -> Sequence[Device]:
    return _from_cuda() if calls.started() else _predicted()


def device(number: int | None = None) -> Device:
    """Return the visible device with this number, or the current one for None."""
    found = visible()
    if number is None:
        context = contexts.current_context()
        number = context.device if context else 0
    if not isinstance(number, Integral) or isinstance(number, bool):
        raise BadType(f"a device is given by its number, not by {type(number).__name__}")
    if not found:
        raise Unavailable(f"there is no device {number}: {why_none_visible()}")
    if not 0 <= number < len(found):
        there = "the only one is 0" if len(found) == 1 else f"they are 0 to {len(found) - 1}"
        raise BadValue(f"there is no device {number}; {there}")
    return found[number]


def why_none_visible() -> str | None:
    """Return the reason as a clause with no full stop, or None if CUDA has a device."""
    if visible():
        return None
    if only_cuda_can_tell():
        return f"{nvml.why_unavailable()}, so a GPU shows only once your code has started CUDA"
    if not nvml.gpus():
        return nvml.why_unavailable() or "the NVIDIA driver finds no GPU"
    if not _choose(nvml.gpus(), None):
        return "MIG is on and has no instance"
    return f"CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES')!r} hides every GPU"


def only_cuda_can_tell() -> bool:
    """Say whether there is a CUDA driver but no NVML, as on a Jetson and in some containers."""
    return nvml.is_missing() and calls.api() is not None


def numbering_doubt() -> str | None:
    """Return a warning if the numbers of `visible()` may change when CUDA starts."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if calls.started() or (setting or "").startswith("MIG-"):
        return None
    gpus = nvml.gpus()
    if (
        any(gpu.instances is not None for gpu in gpus)
        and sum(len(gpu.instances or [gpu]) for gpu in gpus) > 1
    ):
        return (
            "Which MIG instances CUDA uses is not known until it starts; `CUDA_VISIBLE_DEVICES` can name one."
        )
    fixed = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or (setting or "").startswith("GPU-")
    if fixed or len({gpu.name for gpu in gpus}) < 2:
        return None
    return (
        "These GPUs differ and CUDA numbers the fastest first, so the numbers are not known until it starts. "
        "They are in PCI order here, which `CUDA_DEVICE_ORDER=PCI_BUS_ID` makes CUDA's too."
    )


@cache  # CUDA reads the environment once
def _from_cuda() -> tuple[Device, ...]:
    known = {gpu.uuid[4:]: gpu for gpu in _with_instances(nvml.gpus())}
    return tuple(
        Device(number, known[uuid].name if uuid in known else device_name(number), uuid, known.get(uuid))
        for number, uuid in enumerate(contexts.device_uuids() or ())
    )


def _predicted() -> list[Device]:
    chosen = _choose(nvml.gpus(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    return [Device(number, gpu.name, gpu.uuid[4:], gpu) for number, gpu in enumerate(chosen)]


def _choose(gpus: Sequence[nvml.Gpu], setting: str | None) -> list[nvml.Gpu]:
    """Apply CUDA_VISIBLE_DEVICES: it ends at an entry that is not one GPU, and a repeat hides every GPU."""
    chosen = list(gpus) if setting is None else []
    for entry in map(str.strip, (setting or "").split(",")):
        if entry.isdecimal():
            named = list(gpus[int(entry) : int(entry) + 1])
        else:
            named = [gpu for gpu in _with_instances(gpus) if entry[3:4] == "-" and gpu.uuid.startswith(entry)]
        if len(named) != 1:
            break
        if named[0].uuid in (gpu.uuid for gpu in chosen):
            return []
        chosen += named
    # For a GPU in MIG mode, CUDA uses its first instance.
    return [usable for gpu in chosen for usable in ([gpu] if gpu.instances is None else gpu.instances[:1])]


def _with_instances(gpus: Sequence[nvml.Gpu]) -> list[nvml.Gpu]:
    return [each for gpu in gpus for each in (gpu, *(gpu.instances or ()))]
