"""Stand-ins for the driver and CUPTI, for machines that we lack: two GPUs, a throttled one, a lossy trace."""

import ctypes
import itertools
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from gpu_magics import libraries
from gpu_magics.cuda import devices, nvml
from gpu_magics.cuda.cupti import attachment, binding, records
from gpu_magics.cuda.driver import calls, contexts, waits
from gpu_magics.cuda.hardware import hardware
from gpu_magics.sync import gate

LAUNCH, SYNC = 307, 17
FUNCTIONS = {binding.DRIVER << 16 | LAUNCH: "cuLaunchKernel", binding.DRIVER << 16 | SYNC: "cuCtxSynchronize"}
SIZES = {records.KERNEL: 208, records.DRIVER_CALL: 40}
ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "MEMORY_CLOCK_RATE": 1_000_000,
    "GLOBAL_MEMORY_BUS_WIDTH": 4000,  # with that clock, 1,000 GB/s
    "L2_CACHE_SIZE": 2**20,
    "WARP_SIZE": 32,
    "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
    "MAX_BLOCKS_PER_MULTIPROCESSOR": 32,
}
_KERNEL_NAME = ctypes.create_string_buffer(b"_Z4worki")


class Cupti:
    """Writes records as CUPTI does: into a buffer that it asks for, and hands back when flushed."""

    def __init__(self):
        self.subscribed = self.recording = False
        self.attachments = self.dropped = self.finalized = 0
        self._pending = []

    def add(self, kind, **fields):
        if self.recording:
            record = np.zeros(1, records.LAYOUTS[kind])
            for name, value in fields.items():
                record[name] = value
            self._pending.append(
                kind.to_bytes(4, "little") + record.tobytes()[4:].ljust(SIZES[kind] - 4, b"\0")
            )

    def __getattr__(self, function):
        return lambda *arguments: 0

    def cuptiGetVersion(self, version):
        version._obj.value = 26
        return 0

    def cuptiGetTimestamp(self, now):
        now._obj.value = time.time_ns()
        return 0

    def cuptiSubscribe(self, *arguments):
        if self.subscribed:
            return 39
        self.subscribed = True
        self.attachments += 1
        return 0

    def cuptiActivityRegisterCallbacks(self, wanted, filled):
        self._wanted, self._filled, self.recording = wanted, filled, True
        return 0

    def cuptiActivityDisable(self, kind):
        self.recording = False
        return 0

    def cuptiUnsubscribe(self, subscriber):
        self.subscribed = False
        return 0

    def cuptiFinalize(self):
        self.finalized += 1
        self.subscribed = self.recording = False
        return 0

    def cuptiActivityGetNumDroppedRecords(self, context, stream, dropped):
        dropped._obj.value, self.dropped = self.dropped, 0
        return 0

    def cuptiActivityGetNextRecord(self, buffer, size, record):
        record._obj.value += SIZES[ctypes.c_uint32.from_address(buffer.value).value]
        return 0

    def cuptiActivityFlushAll(self, force):
        while self._pending:
            content, self._pending = b"".join(self._pending[:100]), self._pending[100:]
            address, size = ctypes.c_void_p(), ctypes.c_size_t()
            self._wanted(address, size, ctypes.c_size_t())
            ctypes.memmove(address, content, len(content))
            self._filled(None, 0, address, size, len(content))
        return 0


class Attributes:
    def __getattr__(self, name):
        return name.removeprefix("CU_DEVICE_ATTRIBUTE_")


class Machine:
    """A driver with two devices, whose work takes time on the host's clock. Context n + 1 is device n's."""

    CUcontext = CUstream = int
    CUevent_flags = SimpleNamespace(CU_EVENT_DISABLE_TIMING=2)
    CUdevice_attribute = Attributes()

    def __init__(self):
        self.cupti = Cupti()
        self.active, self.stack = {0, 1}, [1]
        self.capturing, self.ruined_capture, self.fault = False, False, 0
        self.events, self.buffers, self.flushes = {}, set(), 0
        self.throttles, self.processes = (), [101]
        self._idle_at, self._ids = [0, 0], itertools.count(1)

    def launch(self, seconds, device=0):
        called, correlation = time.time_ns(), next(self._ids)
        start = max(called, self._idle_at[device])
        end = self._idle_at[device] = start + round(seconds * 1e9)
        shape = {"grid": (1, 1, 1), "block": (64, 1, 1), "name_address": ctypes.addressof(_KERNEL_NAME)}
        self.cupti.add(records.KERNEL, start=start, end=end, device=device, correlation=correlation, **shape)
        self.cupti.add(
            records.DRIVER_CALL, function=LAUNCH, start=called, end=called, correlation=correlation
        )

    def cuCtxSynchronize(self):
        called = time.time_ns()
        self.ruined_capture |= self.capturing
        while time.time_ns() < self._idle_at[self.stack[-1] - 1]:
            pass
        span = {"start": called, "end": time.time_ns()}
        self.cupti.add(records.DRIVER_CALL, function=SYNC, correlation=next(self._ids), **span)
        return (self.fault,)

    def cuDriverGetVersion(self):
        return 0, 13000

    def cuDeviceGetCount(self):
        return 0, 2

    def cuDeviceGetName(self, length, device):
        return 0, b"stand-in"

    def cuDeviceTotalMem(self, device):
        return 0, 2**30

    def cuDeviceGetAttribute(self, name, device):
        return 0, ATTRIBUTES.get(name, 0)

    def cuDevicePrimaryCtxGetState(self, device):
        return 0, 0, device in self.active

    def cuDevicePrimaryCtxRetain(self, device):
        return 0, device + 1

    def cuDevicePrimaryCtxRelease(self, device):
        return (0,)

    def cuCtxGetCurrent(self):
        return 0, self.stack[-1]

    def cuCtxGetDevice(self):
        return 0, self.stack[-1] - 1

    def cuCtxPushCurrent(self, context):
        self.stack.append(context)
        return (0,)

    def cuCtxPopCurrent(self):
        return 0, self.stack.pop()

    def cuStreamIsCapturing(self, stream):
        return 0, self.capturing

    def cuEventCreate(self, flags):
        self.events[event := next(self._ids)] = 0
        return 0, event

    def cuEventDestroy(self, event):
        del self.events[event]
        return (0,)

    def cuEventRecord(self, event, stream):
        self.events[event] = time.time_ns()
        return (0,)

    def cuCtxRecordEvent(self, context, event):
        self.ruined_capture |= self.capturing
        self.events[event] = max(time.time_ns(), self._idle_at[context - 1])
        return (self.fault,)

    def cuEventQuery(self, event):
        return (calls.NOT_READY if time.time_ns() < self.events[event] else 0,)

    def cuEventElapsedTime(self, start, stop):
        return 0, (self.events[stop] - self.events[start]) / 1e6

    def cuMemAlloc(self, size):
        self.buffers.add(address := next(self._ids))
        return 0, address

    def cuMemFree(self, address):
        self.buffers.remove(address)
        return (0,)

    def cuMemsetD8Async(self, address, value, size, stream):
        self.flushes += 1
        self.launch(1e-3, self.stack[-1] - 1)
        return (0,)


def _forget():
    for cached in calls.api, calls.version, hardware, gate.with_streams, waits.legacy_stream:
        cached.cache_clear()
    attachment._finalizations, attachment._stays = 0, False
    contexts._primary_handles.clear()
    contexts._primary_of_only_device.clear()


@contextmanager
def two_gpus():
    machine = Machine()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "bindings_installed", lambda: True)
        patch.setattr(calls, "_library", lambda: None)
        patch.setattr(libraries, "imported", list)
        patch.setattr(binding, "load", lambda: machine.cupti)
        patch.setattr(binding, "functions", lambda: FUNCTIONS)
        patch.setattr(devices, "device", lambda number: devices.Device(number, "stand-in", "", None))
        patch.setattr(nvml, "throttle_reasons", lambda gpu: machine.throttles)
        patch.setattr(nvml, "ask", lambda *_: [SimpleNamespace(pid=pid) for pid in machine.processes])
        _forget()
        with pytest.MonkeyPatch.context() as importing:
            importing.setitem(sys.modules, "cuda.bindings", SimpleNamespace(driver=machine))
            calls.api()
        try:
            yield machine
        finally:
            _forget()
