"""Samples of this machine, with few driver calls: each takes the GIL from a cell and hands it back."""

from time import monotonic, sleep

from gpu_magics import libraries
from gpu_magics.cuda import devices, nvml
from gpu_magics.cuda.driver.contexts import Context, contexts_in_use
from gpu_magics.memory.ledger import DeviceLedger, read_ledgers
from gpu_magics.memory.live.gauges import Sample, figures_of, notes_of, source_of

TRUSTED_SECONDS = 5.0  # one process can take exactly what another gives back
_SETTLING_SECONDS = (0.01, 0.02)
_NEGLIGIBLE = 8 * 2**20  # the driver serves small blocks from pages that it has already counted


class LocalReader:
    """This process's view of its devices. Safe on any thread, and starts no CUDA."""

    def __init__(self, device: int | None) -> None:
        self._device = device
        self._ledgers: list[DeviceLedger] = []
        self._gpus: list[nvml.Gpu | None] = []
        self._contexts: list[Context] = []
        self._read_at = 0.0

    def __call__(self) -> Sample:
        ledgers = self._with_fresh_pools() or self._read_everything()
        figures = map(figures_of, ledgers, map(nvml.utilisation, self._gpus))
        return Sample(list(zip(map(source_of, ledgers), figures, strict=True)), notes_of(ledgers))

    def _with_fresh_pools(self) -> list[DeviceLedger] | None:
        """While the devices' free memory stays as it was, only the pools can have news."""
        if not self._ledgers or monotonic() - self._read_at > TRUSTED_SECONDS:
            return None
        for ledger, gpu in zip(self._ledgers, self._gpus, strict=True):
            memory = gpu and nvml.memory(gpu)
            if not isinstance(memory, nvml.Memory) or memory.free != ledger.free:
                return None
        pools = [pool for library in libraries.imported() for pool in library.pools(self._contexts)]
        fresh = [
            each._replace(pools=tuple(pool for pool in pools if pool.device == each.device))
            for each in self._ledgers
        ]
        return fresh if _agree(self._ledgers, fresh) else None

    def _read_everything(self) -> list[DeviceLedger]:
        earlier, ledgers = self._ledgers, read_ledgers(self._device, describe=False)
        # The driver counts a block before the pool does. In between it would be drawn as a spike in someone
        # else's memory, so a change there must be seen twice.
        for pause in _SETTLING_SECONDS:
            if not earlier or ledgers[0].device is None or _agree(earlier, ledgers):
                break
            sleep(pause)
            earlier, ledgers = ledgers, read_ledgers(self._device, describe=False)
        gpus = {each.uuid: each.gpu for each in devices.visible()}
        self._contexts, self._read_at = contexts_in_use(), monotonic()
        self._ledgers, self._gpus = ledgers, [gpus.get(each.uuid) for each in ledgers]
        return ledgers


def _agree(earlier: list[DeviceLedger], later: list[DeviceLedger]) -> bool:
    """Whether what lies outside our pools is about the same."""
    old, new = _outside_pools(earlier), _outside_pools(later)
    return len(old) == len(new) and all(abs(a - b) <= _NEGLIGIBLE for a, b in zip(old, new, strict=True))


def _outside_pools(ledgers: list[DeviceLedger]) -> list[int]:
    """On each device: in all, and in this process."""
    return [
        whole - sum(pool.in_use + pool.cached for pool in each.pools) if whole else 0
        for each in ledgers
        for whole in (each.used, each.process)
    ]
