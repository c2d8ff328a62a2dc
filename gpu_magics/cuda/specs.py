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
    return _from_driver(device) if calls.started() else _from_nvml(device)


def _from_driver(device: Device) -> Specs:
    found = hardware(device.number)
    per_sm = cores_per_sm(*found.capability)
    return Specs(
        device=device.number,
        name=device.name,
        compute_capability="{}.{}".format(*found.capability),
        sms=found.sms,
        cores=per_sm and per_sm * found.sms,
        clock=found.clock or None,
        memory=found.memory,
        memory_clock=found.memory_clock if found.peak_bandwidth else None,
        bus_width=found.bus_width or None,
        peak_bandwidth=found.peak_bandwidth,
        l2_size=found.l2_size,
    )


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
    return Specs(
        device=device.number,
        name=device.name,
        compute_capability=capability and "{}.{}".format(*capability),
        sms=sms or None,
        cores=cores or None,
        clock=clock,
        memory=getattr(gpu and nvml.memory(gpu), "total", None),
        memory_clock=memory_clock,
        bus_width=bus_width or None,
        peak_bandwidth=peak_bandwidth(memory_clock, bus_width),
        l2_size=None,
    )
