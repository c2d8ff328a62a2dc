"""Machines that we lack. NVML is replaced at pynvml's boundary, with a real GPU's replies to start from."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pynvml

from gpu_magics import libraries
from gpu_magics.cuda import devices, nvml
from gpu_magics.cuda.driver import calls, contexts
from gpu_magics.libraries.base import Allocation, ArrayFacts, Library, Pool
from gpu_magics.memory.ledger import processes

MIB, GIB = 2**20, 2**30
RECORDING = json.loads(Path(__file__).with_name("nvml.json").read_text())
US = os.getpid()


def refusal(name):
    return pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{name}"))


def card(uuid="GPU-aaaa", *, total=None, used=0, processes=None, **replies):
    """The recorded GPU, with these replies changed. A reply that is an exception is raised."""
    if total is not None:
        replies["MemoryInfo_v2"] = {"total": total, "reserved": 0, "free": total - used}
    if processes is not None:
        replies["ComputeRunningProcesses"] = [{"pid": p, "usedGpuMemory": n} for p, n in processes.items()]
    return {**RECORDING["replies"], "UUID": uuid, **replies}


def without_memory(error, **replies):
    return card(MemoryInfo=refusal(error), MemoryInfo_v2=refusal(error), **replies)


def _as_pynvml(reply):
    if isinstance(reply, Exception):
        raise reply
    if isinstance(reply, list):
        return list(map(_as_pynvml, reply))
    return SimpleNamespace(**reply) if isinstance(reply, dict) else reply


class Nvml:
    """A handle is the card's dict of replies."""

    NVMLError, nvmlMemory_v2 = pynvml.NVMLError, pynvml.nvmlMemory_v2

    def __init__(self, cards, start):
        self.nvmlInit = lambda: _as_pynvml(start)
        self.nvmlDeviceGetCount = lambda: len(cards)
        self.nvmlDeviceGetHandleByIndex = cards.__getitem__
        self.nvmlDeviceGetMigDeviceHandleByIndex = lambda parent, slot: parent["instances"][slot]
        self.nvmlDeviceGetMaxMigDeviceCount = lambda parent: len(parent["instances"])
        self.nvmlSystemGetCudaDriverVersion = lambda: 13000

    def __getattr__(self, function):
        query = function.removeprefix("nvmlDeviceGet")
        unrecorded = refusal("NOT_SUPPORTED")
        return lambda handle=(), *version: _as_pynvml(
            dict(handle).get(query + "_v2" * len(version), unrecorded)
        )


class Array:
    """An array of the stand-in library, which takes no memory anywhere."""

    _next_address = 2**40

    def __init__(self, size, device=0, pool="CuPy", graph=False):
        self.facts = ArrayFacts(
            (size,), "uint8", (Allocation(device, Array._next_address, size, pool),), graph
        )
        Array._next_address += size


class StandIn(Library):
    name = "CuPy"

    def __init__(self):
        self.taken: list[Pool] = []

    def array_types(self):
        return (Array,)

    def facts(self, array):
        return array.facts

    def pools(self, contexts):
        return self.taken

    def is_out_of_memory(self, error):
        return isinstance(error, MemoryError)


class Machine:
    """CUDA has not started, until `start_cuda`."""

    def __init__(self, monkeypatch):
        self._patch = monkeypatch.setattr
        self.library = StandIn()
        for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
            monkeypatch.delenv(name, raising=False)
        self._patch(libraries, "imported", lambda: [self.library])
        self._patch(calls, "_library", lambda: None)
        self._patch(calls, "api", lambda: None)
        self._patch(calls, "bindings_installed", lambda: True)

    def has(self, *cards, start=None, container=False):
        self._patch(nvml, "_api", lambda: Nvml(cards, start))
        self._patch(processes, "_on_host", lambda: not container)
        self.forget()

    def start_cuda(self, *uuids, pools=(), **replies):
        """`uuids` are in CUDA's order, and each has a context. `replies` answer the driver's functions."""
        self.library.taken = list(pools)
        replies = {"cuCtxPushCurrent": None, "cuDeviceGetAttribute": 0, **replies}
        attributes = SimpleNamespace(CU_DEVICE_ATTRIBUTE_INTEGRATED=18)
        driver = SimpleNamespace(
            CUdevice_attribute=attributes,
            cuCtxPopCurrent=lambda: None,
            cuCtxGetCurrent=lambda: (0, 0),
            cuDeviceGetCount=lambda: (0, len(uuids)),
            **{name: lambda *_, reply=reply: (0, reply) for name, reply in replies.items()},
        )
        self._patch(calls, "api", lambda: driver)
        self._patch(contexts, "api", lambda: driver)
        self._patch(contexts, "device_uuids", lambda: [uuid[4:] for uuid in uuids])
        self._patch(contexts, "primary_context", lambda device: contexts.Context(1, device))
        self.forget()

    @staticmethod
    def forget():
        for remembered in (nvml.why_unavailable, nvml.gpus, devices._asked_of_cuda):
            remembered.cache_clear()
