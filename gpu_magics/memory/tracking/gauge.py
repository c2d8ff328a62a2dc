"""Measures bytes in use and their peak: with each library's own meter, or else by sampling."""

import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple

from gpu_magics import libraries
from gpu_magics.cuda import devices, presence
from gpu_magics.cuda.driver import calls
from gpu_magics.cuda.driver.contexts import contexts_in_use
from gpu_magics.cuda.error import CudaError
from gpu_magics.errors import Unavailable
from gpu_magics.host.background_reads import background_read
from gpu_magics.libraries.peaks import Level, PeakMeter
from gpu_magics.memory.ledger.ledger import DeviceLedger, read_own_ledgers, resident_bytes
from gpu_magics.memory.ledger.ledger_cache import RecentLedgers
from gpu_magics.memory.sampler import Sampler
from gpu_magics.memory.tracking.unpooled import UnpooledMeter
from gpu_magics.memory.tracking.usage import UNPOOLED
from gpu_magics.sync.unload_cupti import unload_cupti_if_idle

SAMPLE_SECONDS = 0.02
HOST = "the host"
OUTSIDE = "outside the pools"  # all of it, by the driver's figure for this process
_NOT_TRACED = "`%%gpumem` also follows cudaMalloc."


class Source(NamedTuple):
    name: str  # a library's, HOST, OUTSIDE or UNPOOLED
    device: int | None


def library_name(pool_name: str) -> str:
    return pool_name.partition(" ")[0]


def _in_use_by_source(ledgers: list[DeviceLedger]) -> Counter[Source]:
    in_use: Counter[Source] = Counter()
    for ledger in ledgers:
        for pool in ledger.pools:
            in_use[Source(library_name(pool.name), ledger.device)] += pool.in_use
        if ledger.process is not None:
            pooled = sum(pool.taken for pool in ledger.pools)
            in_use[Source(OUTSIDE, ledger.device)] = ledger.process - pooled
    return in_use


def _own_ledgers(cache: RecentLedgers) -> list[DeviceLedger]:
    same_devices = cache.contexts == contexts_in_use()
    return (cache.with_fresh_pools() if same_devices else None) or cache.keep(read_own_ledgers())


class _HostMeter:
    """The system records only the highest resident size ever, so this sees only peaks that exceed it."""

    def __init__(self) -> None:
        self._record = self._highest_ever()

    def level(self) -> Level:
        record, self._record = self._record, self._highest_ever()
        now = resident_bytes()
        return Level(now, max(now, self._record if self._record > record else 0), exact=False)

    @staticmethod
    def _highest_ever() -> int:
        if sys.platform != "linux":
            return 0
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


class Gauge:
    """Each `read()` covers the time since the previous one. Use and close it on the thread that made it."""

    def __init__(self, *, may_reset: bool, may_trace: bool) -> None:
        self._host = None if devices.visible() else _HostMeter()
        self._meters: dict[str, PeakMeter] = {}
        self._highest: Counter[Source] = Counter()
        self._cache, self._sampler_cache = RecentLedgers(), RecentLedgers()
        self._previous: Mapping[Source, int] = {}
        self._paused = True
        self.ledgers: list[DeviceLedger] = []  # as of the last reading
        self.unpooled: UnpooledMeter | None = None
        self._why_untraced = _NOT_TRACED
        with ExitStack() as cleanup:
            if may_trace and not self._host:
                self._start_trace(cleanup)
            for library in () if self._host else libraries.imported():
                if meter := libraries.ask(
                    library.name, libraries.NO_PEAKS, library.peak_meter, may_reset=may_reset
                ):
                    self._meters[library.name] = meter
                    cleanup.callback(meter.close)
            cleanup.callback(Sampler(self._sample, lambda: SAMPLE_SECONDS).join)
            self.close = cleanup.pop_all().close

    def _start_trace(self, cleanup: ExitStack) -> None:
        if not calls.started():  # a forked child can start CUDA, unless we have loaded CUPTI
            self._why_untraced = presence.why_no_cuda("Tracing") or "CUDA had not started before this code."
            return
        cleanup.callback(unload_cupti_if_idle)
        try:
            self.unpooled = UnpooledMeter(cleanup)
        except (Unavailable, CudaError) as reason:
            self._why_untraced = str(reason).splitlines()[0]

    @property
    def why_pools_only(self) -> str:
        """A sentence if cudaMalloc may have been called without our seeing it."""
        if self._host or (calls.bindings_installed() and not calls.started()):
            return ""
        return self.unpooled.why_incomplete if self.unpooled else self._why_untraced

    def read(self) -> dict[Source, Level]:
        highest, self._highest, self._paused = self._highest, Counter(), False
        if self._host:
            levels = {Source(HOST, None): self._host.level()}
        else:
            self.ledgers = _own_ledgers(self._cache)
            levels = {
                source: Level(now, now, False) for source, now in _in_use_by_source(self.ledgers).items()
            }
            for name, meter in self._meters.items():
                metered = libraries.ask(name, libraries.NO_PEAKS, meter.read) or {}
                levels |= {Source(name, device): level for device, level in metered.items()}
            if self.unpooled:
                returned: Counter[int | None] = Counter()
                for source, level in levels.items():
                    returned[source.device] += level.returned
                unpooled = self.unpooled.read(
                    [pool for each in self.ledgers for pool in each.pools], returned
                )
                levels |= {Source(UNPOOLED, device): level for device, level in unpooled.items()}
        for source, sampled in list(highest.items()):
            if sampled > (level := levels.get(source, Level(0, 0, False))).peak:  # the meter missed it
                levels[source] = Level(level.in_use, sampled, exact=False)
        return levels

    def pause(self) -> None:
        """Take no samples until the next reading."""
        self._paused = True

    def _sample(self, requested: bool) -> None:
        if self._paused:
            return
        highest = self._highest  # if `read` replaces it meanwhile, this sample is dropped
        # Errors are ignored here, because `read` raises the same ones on the user's thread.
        with background_read, suppress(Exception):
            now = (
                Counter({Source(HOST, None): resident_bytes()})
                if self._host
                else _in_use_by_source(_own_ledgers(self._sampler_cache))
            )
            for source, count in now.items():
                # The driver counts a new block before its pool does, so a rise outside must be seen twice.
                confirmed = min(count, self._previous.get(source, 0)) if source.name == OUTSIDE else count
                highest[source] = max(highest[source], confirmed)
            self._previous = now
