"""pynvml, and the cards that it lists. A card starts from a real GPU's replies (see record_nvml.py)."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pynvml

from tests.stand_in.strict import Strict

MIB, GIB = 2**20, 2**30
US = os.getpid()
RECORDING = json.loads(Path(__file__).with_name("nvml.json").read_text())
# A card that has no reply to one of these says that it does not support it.
_OPTIONAL = {
    "ClockInfo",
    "MaxClockInfo",
    "CudaComputeCapability",
    "NumGpuCores",
    "MemoryBusWidth",
    "Attributes",
}


def refusal(name):
    return pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{name}"))


def full_uuid(short):
    """Tests write "GPU-aaaa" for a UUID that goes on with zeros."""
    return short + "GPU-00000000-0000-0000-0000-000000000000"[len(short) :]


class Card(dict):
    """The replies to `nvmlDeviceGet<key>`. It is also the card's handle.

    A reply that is an exception is raised. One that is a function is called with the query's arguments.
    """

    total = 80 * GIB  # as CUDA sees it
    device = None  # set once CUDA has started on it


def card(uuid="GPU-aaaa", *, total=None, used=0, processes=None, **replies):
    """The recorded GPU, with these replies changed. Its figures stay as they are, whatever is allocated."""
    if total is not None:
        replies["MemoryInfo_v2"] = {"total": total, "reserved": 0, "free": total - used}
    if processes is not None:
        replies["ComputeRunningProcesses"] = listed(processes)
    made = Card(RECORDING["replies"], UUID=full_uuid(uuid), **replies)
    made.total = total or Card.total
    return made


def live_card(uuid="GPU-aaaa", *, total=80 * GIB, **replies):
    """A GPU that only this process uses. Its figures follow the allocations."""

    def used():
        return made.device.used if made.device else 0

    made = card(uuid, total=total)
    made["MemoryInfo_v2"] = lambda: {"total": total, "reserved": 0, "free": total - used()}
    made["ComputeRunningProcesses"] = lambda: listed({US: used()} if used() else {})
    made.update(replies)
    return made


def without_memory(error, **replies):
    return card(MemoryInfo=refusal(error), MemoryInfo_v2=refusal(error), **replies)


def listed(processes):
    return [{"pid": pid, "usedGpuMemory": size} for pid, size in processes.items()]


def _as_pynvml(reply):
    if isinstance(reply, Exception):
        raise reply
    if isinstance(reply, list):
        return list(map(_as_pynvml, reply))
    return SimpleNamespace(**reply) if type(reply) is dict else reply


class Nvml(Strict):
    NVMLError, nvmlMemory_v2 = pynvml.NVMLError, pynvml.nvmlMemory_v2

    def __init__(self, machine, cards, start):
        super().__init__(machine)
        self.cards, self._start = cards, start
        self.driver_version = "580.65"

    def nvmlInit(self):
        _as_pynvml(self._start)

    def nvmlSystemGetDriverVersion(self):
        return self.driver_version

    def nvmlSystemGetCudaDriverVersion(self):
        return self._machine.driver.version

    def nvmlDeviceGetCount(self):
        return len(self.cards)

    def nvmlDeviceGetHandleByIndex(self, index):
        return self.cards[index]

    def nvmlDeviceGetMaxMigDeviceCount(self, parent):
        return len(parent["instances"])

    def nvmlDeviceGetMigDeviceHandleByIndex(self, parent, slot):
        return parent["instances"][slot]

    def nvmlDeviceGetMemoryInfo(self, handle, version=None):
        return _reply(handle, "MemoryInfo_v2" if version else "MemoryInfo")

    def __getattr__(self, function):
        query = function.removeprefix("nvmlDeviceGet")
        if query in RECORDING["replies"] or query in _OPTIONAL:
            return lambda handle, *arguments: _reply(handle, query, *arguments)
        return super().__getattr__(function)


def _reply(handle, query, *arguments):
    reply = handle.get(query, refusal("NOT_SUPPORTED"))
    return _as_pynvml(reply(*arguments) if callable(reply) else reply)
