"""Brings a device buffer to the host, using no device memory and making no second host copy.

A large copy is bound by the host, which must fault in every fresh page of the result. So several threads
each bring pieces into a small pinned stage of their own, and move them on from there.
"""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpu_magics.arrays.reading.copy_plan import Piece, pieces
from gpu_magics.cuda.driver import contexts, copies, pointers
from gpu_magics.cuda.driver.contexts import Context
from gpu_magics.cuda.error import CudaError
from gpu_magics.errors import Unavailable
from gpu_magics.host.host_memory import require_room
from gpu_magics.libraries.base import Allocation, DeviceBuffer
from gpu_magics.libraries.layout import memory_order, value_dtype
from gpu_magics.sync import gate

Order = Literal["C", "K"]

STAGE_BYTES = 4 * 2**20
THREADS = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 12)
_STAGED_FROM = 16 * 2**20  # below this, starting threads costs more than they save
_PAGE = 2**16  # the largest of the platforms that CUDA runs on
_stages_lock = threading.Lock()


def settle(*, hurry: bool = False) -> None:
    """Wait for whatever may still be writing an array: any stream, on any device in use.

    A wait that Ctrl-C can end takes longer than a small copy. `hurry` does without, if the device looks idle.
    """
    if not ((hurry and gate.wait_if_idle()) or gate.wait_for(contexts.contexts_in_use())):
        raise during_capture()


def during_capture() -> Unavailable:
    return Unavailable("an array cannot be read during a CUDA graph capture; read it after the capture ends")


def gpu_may_write(allocation: Allocation) -> bool:
    """Pinned host memory counts too: it is where asynchronous copies land."""
    try:
        return allocation.device is not None or pointers.region_at(allocation.address) is not None
    except CudaError:  # after a fatal error nothing runs any more, and host arrays can still be saved
        return False


def context_of(buffer: DeviceBuffer) -> Context:
    context = contexts.primary_context(buffer.device) or contexts.current_context()
    if context is None:
        raise Unavailable(f"device {buffer.device} has no CUDA context, so the array's memory is gone")
    return context


def download(buffer: DeviceBuffer, dtype: np.dtype[Any] | None = None, order: Order = "K") -> NDArray[Any]:
    """A new array of `dtype`; as in NumPy, "K" keeps the axes' order in memory. It does not `settle`."""
    dtype = value_dtype(buffer) if dtype is None else dtype
    require_room(prod(buffer.shape) * dtype.itemsize)
    out = np.empty(buffer.shape, dtype)
    if not out.nbytes:
        return out
    small = out.nbytes < _STAGED_FROM
    as_stored = out.strides == buffer.strides and buffer.values is None and dtype == buffer.dtype
    if small and as_stored and copies.try_copy(out.ctypes.data, buffer.address, out.nbytes):
        return out
    context = context_of(buffer)
    if order == "K" and all(buffer.strides):
        axes = memory_order(buffer.strides)
        out = out.reshape([buffer.shape[axis] for axis in axes]).transpose(np.argsort(axes))
    # Looking values up makes a temporary, several times the size of the piece.
    plan = pieces(buffer, out, STAGE_BYTES if buffer.values is None else STAGE_BYTES // 8)
    if small or buffer.dtype.itemsize > STAGE_BYTES:
        with context:
            for piece in plan:
                _fetch(piece, buffer, np.empty(piece.width * piece.height, np.uint8))
    else:
        with _stages_lock:
            _in_threads(plan, lambda piece, stage: _fetch(piece, buffer, stage), context)
    return out


def _fetch(piece: Piece, buffer: DeviceBuffer, stage: NDArray[np.uint8]) -> None:
    copies.copy_rows(stage.ctypes.data, piece.address, piece.width, piece.height, piece.pitch)
    stored = np.ndarray(piece.target.shape, buffer.dtype, stage, strides=piece.strides)
    piece.target[...] = stored if buffer.values is None else buffer.values[stored]


@cache
def _stages() -> NDArray[np.uint8]:
    """Kept for the next copy, since pinning is slow. The memory is ours, so a device reset cannot free it."""
    memory = np.empty(THREADS * STAGE_BYTES + _PAGE, np.uint8)
    stages = memory[-memory.ctypes.data % _PAGE :][: THREADS * STAGE_BYTES]
    copies.pin(stages.ctypes.data, stages.nbytes)
    return stages.reshape(THREADS, STAGE_BYTES)


def _in_threads(
    plan: Iterable[Piece], fetch: Callable[[Piece, NDArray[np.uint8]], None], context: Context
) -> None:
    remaining, turn, stop = iter(plan), threading.Lock(), threading.Event()

    def work(stage: NDArray[np.uint8]) -> None:
        with context:
            while not stop.is_set():
                with turn:
                    piece = next(remaining, None)
                if piece is None:
                    return
                fetch(piece, stage)

    with context:
        stages = _stages()
    with ThreadPoolExecutor(THREADS, "gpu_magics-copy") as pool:
        try:
            for worker in [pool.submit(work, stage) for stage in stages]:
                worker.result()
        finally:
            stop.set()  # after Ctrl-C, each thread finishes only the piece in hand
