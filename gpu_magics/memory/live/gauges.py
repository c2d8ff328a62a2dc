"""One sample: each device's ledger, reduced to the few layers that a chart can show."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpu_magics.cuda import devices, nvml
from gpu_magics.memory.ledger import CACHED, IN_USE, PLANS, POOL, PREALLOCATED, DeviceLedger, read_ledgers

LAYERS = ("in_use", "cached", "rest_of_process", "other_processes", "unattributed")
_MOST_READINGS = 3


class Figures(NamedTuple):
    """The layers that are not None add up to `used`. Those that cannot be told apart are `unattributed`."""

    in_use: float | None = None
    cached: float | None = None
    rest_of_process: float | None = None
    other_processes: float | None = None
    unattributed: float | None = None
    used: float | None = None
    utilisation: float | None = None


class Source(NamedTuple):
    """A GPU, or a host that has none. `host` is set in a cluster."""

    key: str
    device: int | None
    name: str
    total: int | None
    host: str = ""
    workers: tuple[str, ...] = ()
    split_known: bool = True  # otherwise a pool tells only its size, and `in_use` has all of it

    @property
    def title(self) -> str:
        return " ".join(filter(None, (self.host, "Host" if self.device is None else f"GPU {self.device}")))

    @property
    def labels(self) -> tuple[str, ...]:
        """Of the layers."""
        us = "the workers" if self.host else "this process"
        in_use = (
            us.capitalize() if self.device is None else "In use" if self.split_known else "In use or cached"
        )
        return in_use, "Cached", f"Rest of {us}", "Other processes", "Context and others"


class Absent(NamedTuple):
    """A worker that gave no figures."""

    worker: str
    reason: str


class Sample(NamedTuple):
    gauges: Sequence[tuple[Source, Figures]]
    notes: tuple[str, ...] = ()
    absent: tuple[Absent, ...] = ()


def source_of(ledger: DeviceLedger, host: str = "", workers: tuple[str, ...] = ()) -> Source:
    split_known = all(pool.split_known for pool in ledger.pools)
    return Source(ledger.uuid or host, ledger.device, ledger.name, ledger.total, host, workers, split_known)


def notes_of(ledgers: Iterable[DeviceLedger]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(note for ledger in ledgers for note in ledger.notes))


def figures_of(ledger: DeviceLedger, utilisation: float | None) -> Figures:
    in_use, cached = (
        sum(entry.bytes for entry in ledger.entries if entry.kind in kinds)
        for kinds in ((IN_USE, PLANS, POOL), (CACHED, PREALLOCATED))
    )
    pools = in_use + cached
    ours = pools if ledger.process is None else max(pools, ledger.process)
    beyond = None if ledger.used is None else max(ledger.used - ours, 0)
    if ledger.device is None:
        return Figures(in_use, other_processes=beyond, used=ledger.used)
    if ledger.process is None:
        return Figures(in_use, cached, None, None, beyond, ledger.used, utilisation)
    return Figures(in_use, cached, ours - pools, beyond, None, ledger.used, utilisation)


class LocalReader:
    """This process's view of its devices. Safe on any thread, and starts no CUDA."""

    def __init__(self, device: int | None) -> None:
        self._device = device
        self._remainders: list[object] = []

    def __call__(self) -> Sample:
        # The pools and the driver are read one after the other. An allocation in between would be drawn as a
        # spike in someone else's memory, so a change there must be seen twice.
        for _ in range(_MOST_READINGS):
            ledgers = read_ledgers(self._device, describe=False)
            earlier, self._remainders = self._remainders, [figures_of(each, None)[2:5] for each in ledgers]
            if earlier == self._remainders or ledgers[0].device is None:
                break
        gpus = {each.uuid: each.gpu for each in devices.visible()}
        busy = [nvml.utilisation(gpus.get(each.uuid)) for each in ledgers]
        return Sample(
            list(zip(map(source_of, ledgers), map(figures_of, ledgers, busy), strict=True)), notes_of(ledgers)
        )
