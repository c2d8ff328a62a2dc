"""A device's total and free memory, read without starting CUDA."""

from dataclasses import dataclass
from typing import NamedTuple

from gpu_magics.cuda import devices, nvml, presence
from gpu_magics.cuda.driver import calls, contexts
from gpu_magics.cuda.error import CudaError
from gpu_magics.cuda.hardware import hardware
from gpu_magics.display.blocks import Block, Displayable, Note, Verbatim
from gpu_magics.errors import Unavailable
from gpu_magics.host import host_memory

_MB = 2**20
_INTEGRATED_NAMES = ("GB10", "Thor", "Orin", "Xavier", "Tegra", "nvgpu")


class Capacity(NamedTuple):
    total: int | None
    free: int | None
    driver_reserved: int | None = None
    note: str = ""  # the source, where it is not NVML, or why there are no figures
    shared: bool = False  # with the host

    @property
    def used(self) -> int | None:
        return None if self.total is None or self.free is None else self.total - self.free


class MemoryState(NamedTuple):
    """Bytes of device memory."""

    free: int
    total: int


class HostMemoryState(MemoryState):
    """Bytes of the host's memory, where there is no GPU."""


def memory_state(device: int | None = None) -> MemoryState:
    """Return `(free, total)` in bytes, as cudaMemGetInfo gives them, but without creating a context.

    `device` is CUDA's number; None is the current device. Where there is no GPU, the result is the host's
    memory, as a `HostMemoryState`.
    """
    if device is None and not devices.visible():
        return HostMemoryState(*host_memory.free_and_total())
    found = capacity(devices.device(device))
    if found.free is None or found.total is None:
        raise Unavailable(found.note)
    return MemoryState(found.free, found.total)


def capacity(device: devices.Device) -> Capacity:
    answer = nvml.memory(device.gpu) if device.gpu else None
    if isinstance(answer, nvml.Memory):
        return Capacity(answer.total, answer.free, answer.reserved)
    if (answer is None or answer.unsupported) and _is_integrated(device):
        note = "This GPU shares the host's memory, so these figures are the operating system's, for both."
        free, total = host_memory.free_and_total()
        return Capacity(total, free, note=note, shared=True)
    reason = answer.reason if answer else nvml.why_unavailable() or "NVML does not list it"
    try:
        if calls.started() and (context := contexts.primary_context(device.number)):
            free, total = contexts.free_and_total_bytes(context)
            return Capacity(total, free, note=f"These figures are CUDA's, because {reason}.")
    except CudaError as error:
        reason += f", and CUDA answers {error.name}"
    return Capacity(None, None, note=f"The memory of GPU {device.number} is unknown: {reason}.")


def _is_integrated(device: devices.Device) -> bool:
    if calls.started():
        return hardware(device.number).integrated
    return any(name in device.name for name in _INTEGRATED_NAMES)


@dataclass(frozen=True, repr=False)
class BriefReport(Displayable):
    """One device's memory in one line. `device` is None for the host, where there is no GPU."""

    label: str
    device: int | None
    used: int | None
    free: int | None
    total: int | None
    note: str = ""

    def _blocks(self) -> list[Block]:
        label = f"{self.label}: " if self.label else ""
        if self.used is None or self.free is None or self.total is None:
            return [Note(label + self.note, "warning")]
        figures = {"used": self.used, "free": self.free, "total": self.total}
        line = ", ".join(f"{name} = {count / _MB:.2f} MB" for name, count in figures.items())
        return [Verbatim(f"{label}{line}{f' ({self.note})' if self.note else ''}")]


def brief_report(label: str = "", device: int | None = None) -> BriefReport:
    """Return one device's `.used`, `.free` and `.total` bytes, which display as one line with `label`."""
    if device is None and not devices.visible():
        free, total = host_memory.free_and_total()
        found = Capacity(total, free, note=f"Host memory. {presence.why_no_gpu()}")
    else:
        chosen = devices.device(device)
        device, found = chosen.number, capacity(chosen)
    note = " ".join(filter(None, (found.note, devices.numbering_doubt())))
    return BriefReport(label, device, found.used, found.free, found.total, note)
