"""Updates the ledgers without asking NVML for its list of processes, which is the slowest query."""

from time import monotonic

from gpu_magics import libraries
from gpu_magics.cuda import devices, nvml
from gpu_magics.cuda.driver.contexts import Context, contexts_in_use
from gpu_magics.memory.ledger.ledger import DeviceLedger

TRUSTED_SECONDS = 5.0  # not for ever: free memory is unchanged if one process takes what another frees
_NEGLIGIBLE = 8 * 2**20  # the driver serves small blocks from pages that it has already counted


class RecentLedgers:
    """The last full reading of the ledgers. Each thread needs its own."""

    def __init__(self) -> None:
        self.ledgers: list[DeviceLedger] = []
        self.gpus: list[nvml.Gpu | None] = []
        self.contexts: list[Context] = []
        self._read_at = 0.0

    def keep(self, ledgers: list[DeviceLedger]) -> list[DeviceLedger]:
        gpus = {each.uuid: each.gpu for each in devices.visible()}
        self.contexts, self._read_at = contexts_in_use(), monotonic()
        self.ledgers, self.gpus = ledgers, [gpus.get(each.uuid) for each in ledgers]
        return ledgers

    def with_fresh_pools(self) -> list[DeviceLedger] | None:
        """Return the ledgers with new `pools` but old `entries`, or None if a full reading is needed."""
        if not self.ledgers or monotonic() - self._read_at > TRUSTED_SECONDS:
            return None
        for ledger, gpu in zip(self.ledgers, self.gpus, strict=True):
            memory = gpu and nvml.memory(gpu)
            if not isinstance(memory, nvml.Memory) or memory.free != ledger.free:
                return None
        pools = libraries.all_pools(self.contexts)
        fresh = [
            each._replace(pools=tuple(pool for pool in pools if pool.device == each.device))
            for each in self.ledgers
        ]
        return fresh if fresh == self.ledgers or agree(self.ledgers, fresh) else None


def agree(earlier: list[DeviceLedger], later: list[DeviceLedger]) -> bool:
    """Whether two readings have about the same number of bytes outside our pools."""
    old, new = _outside_pools(earlier), _outside_pools(later)
    return len(old) == len(new) and all(abs(a - b) <= _NEGLIGIBLE for a, b in zip(old, new, strict=True))


def _outside_pools(ledgers: list[DeviceLedger]) -> list[int]:
    """Return two figures for each device: for all processes, and for this one."""
    outside = []
    for each in ledgers:
        pooled = sum(pool.taken for pool in each.pools)
        outside += [whole - pooled if whole else 0 for whole in (each.used, each.process)]
    return outside
