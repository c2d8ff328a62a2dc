"""A device's specifications: from the driver once CUDA has started, and until then from NVML."""

from typing import NamedTuple

from gpu_magics.cuda import nvml
from gpu_magics.cuda.devices import Device
from gpu_magics.cuda.driver import calls
from gpu_magics.cuda.hardware import cores_per_sm, hardware, peak_bandwidth


class Specs(NamedTuple):
    device: int
    name: str
    compute_capability: str | None
    sms: int | None
    cores: int | None
    clock: float | None  # Hz
    memory: int | None
    memory_clock: float | None
    bus_width: int | None  # bits
    peak_bandwidth: float | None
    l2_size: int | None


def specs_of(device: Device) -> Specs:
    if not calls.started():
        return _from_nvml(device)
    found = hardware(device.number)
    per_sm, bandwidth = cores_per_sm(*found.capability), found.peak_bandwidth
    processors = (
        "{}.{}".format(*found.capability),
        found.sms,
        per_sm and per_sm * found.sms,
        found.clock or None,
    )
    memory = found.memory, found.memory_clock if bandwidth else None, found.bus_width or None, bandwidth
    return Specs(device.number, device.name, *processors, *memory, found.l2_size)


def _from_nvml(device: Device) -> Specs:
    gpu = device.gpu
    whole = next((each for each in nvml.gpus() if gpu and each.smi_index == gpu.smi_index), None)
    capability = nvml.ask(whole, "CudaComputeCapability")
    per_sm = capability and cores_per_sm(*capability)
    if whole and whole.instances is not None:  # a MIG instance has only a part of the SMs and the bus
        sms = getattr(nvml.ask(gpu, "Attributes"), "multiprocessorCount", None)
        cores, bus_width = sms and per_sm and sms * per_sm, None
    else:
        cores, bus_width = nvml.ask(gpu, "NumGpuCores"), nvml.ask(gpu, "MemoryBusWidth")
        sms = cores and per_sm and cores // per_sm
    clock, memory_clock = nvml.highest_clocks(whole)
    processors = capability and "{}.{}".format(*capability), sms or None, cores or None, clock
    memory = getattr(gpu and nvml.memory(gpu), "total", None), memory_clock, bus_width or None
    return Specs(
        device.number, device.name, *processors, *memory, peak_bandwidth(memory_clock, bus_width), None
    )
