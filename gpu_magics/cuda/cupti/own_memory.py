"""The device memory that CUPTI holds because of us. It loses about 0.6 MiB each time that it is finalized."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from gpu_magics.cuda import devices, nvml
from gpu_magics.cuda.driver.contexts import primary_contexts

# A larger change while CUPTI starts or ends comes from another thread or process, and is not counted.
_MOST_WHILE_LOADED, _MOST_LOST = 32 * 2**20, 4 * 2**20

_lost: Counter[int] = Counter()  # by device
_since_finalize: Counter[int] = Counter()


def held(device: int) -> int:
    return _lost[device] + (
        _since_finalize[device] if 0 < _since_finalize[device] <= _MOST_WHILE_LOADED else 0
    )


@contextmanager
def measured(*, finalizing: bool = False) -> Iterator[None]:
    """Count what the devices in use lose or regain inside the block as CUPTI's."""
    gpus = {context.device: devices.device(context.device).gpu for context in primary_contexts()}
    before = {device: _used(gpu) for device, gpu in gpus.items()}
    yield
    for device, gpu in gpus.items():
        earlier, now = before[device], _used(gpu)
        if earlier is not None and now is not None:
            _since_finalize[device] += now - earlier
        if finalizing and 0 < (change := _since_finalize.pop(device, 0)) <= _MOST_LOST:
            _lost[device] += change


def _used(gpu: nvml.Gpu | None) -> int | None:
    """Return this process's bytes. Where NVML does not tell them, return those of the whole device."""
    if ours := (nvml.processes(gpu) or {}).get(os.getpid()):
        return ours
    memory = gpu and nvml.memory(gpu)
    return memory.total - memory.free if isinstance(memory, nvml.Memory) else None
