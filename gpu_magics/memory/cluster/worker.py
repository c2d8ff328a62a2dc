"""What runs on a Dask worker. The work is on a thread, so that the worker's event loop is not blocked."""

import asyncio
import os
import socket
from typing import Any, NamedTuple

from gpu_magics.cuda import devices, nvml
from gpu_magics.memory.ledger.ledger import DeviceLedger, read_ledgers


class WorkerReading(NamedTuple):
    name: str
    host: str
    pid: int
    ledgers: list[DeviceLedger]  # numbered as nvidia-smi does: each worker has CUDA numbers of its own
    utilisation: dict[str, float | None]  # by UUID


async def read(dask_worker: Any) -> WorkerReading:
    return await asyncio.to_thread(_read, str(dask_worker.name))


def _read(name: str) -> WorkerReading:
    ledgers = read_ledgers()
    gpus = {device.uuid: device.gpu for device in devices.visible() if device.gpu}
    return WorkerReading(
        name,
        socket.gethostname(),
        os.getpid(),
        [each._replace(device=gpus[each.uuid].smi_index) if each.uuid in gpus else each for each in ledgers],
        {uuid: nvml.utilisation(gpu) for uuid, gpu in gpus.items()},
    )


async def release(dask_worker: Any) -> int:
    """Free the caches on a task thread. With one such thread, as in dask-cuda, this runs between tasks."""
    from gpu_magics.memory.report.release import release_memory

    done = await asyncio.get_running_loop().run_in_executor(dask_worker.executor, release_memory)
    return done.freed
