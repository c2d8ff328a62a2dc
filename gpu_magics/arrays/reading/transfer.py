"""Copies a device buffer to the host, with no extra device memory and no second host copy.

Page faults in the new array limit the speed of a large copy. So several threads share the work, each with a
small pinned staging buffer.
"""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import prod
from typing import Literal

import numpy as np

from gpu_magics.arrays.reading.copy_plan import Copy, plan_copies
from gpu_magics.cuda.driver import contexts, copies, pointers
from gpu_magics.cuda.error import CudaError
from gpu_magics.errors import Unavailable
from gpu_magics.host.forks import fork_safe
from gpu_magics.host.host_memory import require_room
from gpu_magics.libraries.base import Allocation, DeviceBuffer
from gpu_magics.libraries.layout import memory_order
from gpu_magics.sync.wait import wait_for_gpu

Order = Literal["C", "K"]

DURING_CAPTURE = "an array cannot be read during a CUDA graph capture; read it after the capture ends"
STAGING_BYTES = 4 * 2**20
THREADS = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 12)
_THREADED_BYTES = 16 * 2**20  # for a smaller copy, threads cost more than they save
_PAGE_BYTES = 2**16  # the largest on any platform of CUDA
_staging_lock = fork_safe(threading.Lock())


def wait_or_refuse() -> None:
    """Wait for all GPU work. During a graph capture, raise an error instead."""
    if not wait_for_gpu():
        raise Unavailable(DURING_CAPTURE)


def gpu_may_write(allocation: Allocation) -> bool:
    """Return True for device memory, and for pinned memory, which an asynchronous copy may write."""
    try:
        return allocation.device is not None or pointers.region_at(allocation.address) is not None
    except CudaError:  # after a fatal error the GPU writes nothing
        return False


def context_of(buffer: DeviceBuffer) -> contexts.Context:
    context = contexts.primary_context(buffer.device) or contexts.current_context()
    if context is None:
        raise Unavailable(f"device {buffer.device} has no CUDA context, so the array's memory is gone")
    return context


def download(buffer: DeviceBuffer, dtype: np.dtype, order: Order) -> np.ndarray:
    """Copy to a new array, without waiting for GPU work. As in NumPy, "K" keeps the layout in memory."""
    require_room(prod(buffer.shape) * dtype.itemsize)
    out = np.empty(buffer.shape, dtype)
    if not out.nbytes:
        return out
    if order == "K" and out.ndim > 1 and all(buffer.strides):
        axes = memory_order(buffer.strides)
        out = out.reshape([buffer.shape[axis] for axis in axes]).transpose(np.argsort(axes))
    # Decoding narrow floats makes a temporary array that is several times larger.
    plan = plan_copies(buffer, out, STAGING_BYTES if buffer.values is None else STAGING_BYTES // 8)
    if out.nbytes < _THREADED_BYTES or buffer.dtype.itemsize > STAGING_BYTES:
        with context_of(buffer):
            for copy in plan:
                _run(copy, buffer)
    else:
        with _staging_lock:
            _run_in_threads(plan, buffer)
    return out


def _run(copy: Copy, buffer: DeviceBuffer, staging: np.ndarray | None = None) -> None:
    """Run one copy. Without a pinned `staging` buffer, copy straight to the target if its layout allows."""
    target = copy.target
    if staging is None:
        same_layout = target.flags.c_contiguous and target.strides == copy.strides
        direct = same_layout and target.dtype == buffer.dtype and buffer.values is None
        staging = target if direct else np.empty(copy.width * copy.height, np.uint8)
    copies.copy_rows(staging.ctypes.data, copy.address, copy.width, copy.height, copy.pitch)
    if staging is not target:
        stored = np.ndarray(target.shape, buffer.dtype, staging, strides=copy.strides)
        target[...] = stored if buffer.values is None else buffer.values[stored]


@cache
def _staging_buffers() -> np.ndarray:
    """Pin a buffer for each thread. NumPy owns the memory, so a device reset cannot free it."""
    memory = np.empty(THREADS * STAGING_BYTES + _PAGE_BYTES, np.uint8)
    aligned = memory[-memory.ctypes.data % _PAGE_BYTES :][: THREADS * STAGING_BYTES]
    copies.pin(aligned.ctypes.data, aligned.nbytes)
    return aligned.reshape(THREADS, STAGING_BYTES)


def _run_in_threads(plan: Iterator[Copy], buffer: DeviceBuffer) -> None:
    context, plan_lock, stop = context_of(buffer), threading.Lock(), threading.Event()

    def work(staging: np.ndarray) -> None:
        with context:
            while not stop.is_set():
                with plan_lock:
                    copy = next(plan, None)
                if copy is None:
                    return
                _run(copy, buffer, staging)

    with context:
        buffers = _staging_buffers()
    with ThreadPoolExecutor(THREADS, "gpu_magics-copy") as pool:
        try:
            for worker in [pool.submit(work, staging) for staging in buffers]:
                worker.result()
        finally:
            stop.set()  # after Ctrl-C, each thread finishes only its current copy
