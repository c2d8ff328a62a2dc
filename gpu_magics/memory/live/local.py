"""Samples of this machine. It makes few driver calls, because each one takes the GIL from a running cell."""

from time import monotonic, sleep

from gpu_magics.cuda import nvml
from gpu_magics.memory.ledger.ledger import DeviceLedger, read_ledgers
from gpu_magics.memory.ledger.ledger_cache import RecentLedgers, agree
from gpu_magics.memory.live.samples import Sample, figures_of, notes_of, source_of

_SETTLING_SECONDS = (0.01, 0.02)
_UTILISATION_SECONDS = 0.35  # the driver averages it over 1/6 s to 1 s, so more readings would add little


class LocalReader:
    """Reads this process's devices. It works on any thread, and does not initialize CUDA."""

    def __init__(self, device: int | None) -> None:
        self._device = device
        self._recent = RecentLedgers()
        self._utilisation: list[float | None] = []
        self._utilisation_due = 0.0

    def __call__(self) -> Sample:
        ledgers = self._recent.with_fresh_pools() or self._recent.keep(self._read_everything())
        if (now := monotonic()) >= self._utilisation_due or len(self._utilisation) != len(ledgers):
            self._utilisation = list(map(nvml.utilisation, self._recent.gpus))
            self._utilisation_due = now + _UTILISATION_SECONDS
        figures = map(figures_of, ledgers, self._utilisation)
        return Sample(list(zip(map(source_of, ledgers), figures, strict=True)), notes_of(ledgers))

    def _read_everything(self) -> list[DeviceLedger]:
        earlier, ledgers = self._recent.ledgers, read_ledgers(self._device, describe=False)
        # The driver counts a new block before the pool does, and a reading in between would show a false
        # spike outside the pools. So a change outside the pools must appear in two readings.
        for pause in _SETTLING_SECONDS:
            if not earlier or ledgers[0].device is None or agree(earlier, ledgers):
                break
            sleep(pause)
            earlier, ledgers = ledgers, read_ledgers(self._device, describe=False)
        return ledgers
