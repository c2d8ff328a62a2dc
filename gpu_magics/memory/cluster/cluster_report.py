"""The memory report of a Dask cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NoReturn

from gpu_magics.display.blocks import Block
from gpu_magics.display.dataframes import DataFrame, frame
from gpu_magics.errors import BadType, BadValue
from gpu_magics.memory.cluster import cluster_blocks
from gpu_magics.memory.cluster.merge import SharedDevice, merge
from gpu_magics.memory.cluster.poll import ClusterPoll
from gpu_magics.memory.cluster.worker import WorkerReading
from gpu_magics.memory.live.samples import Absent
from gpu_magics.memory.report.memory_report import MemoryReport

LONGEST_TIMEOUT = 600


@dataclass(frozen=True, repr=False)
class ClusterReport(MemoryReport):
    """A report whose frames start with `host` and `worker`. `device` is nvidia-smi's number on that host.

    Workers have no variables, so `.variables` has no rows.
    """

    shared: Sequence[SharedDevice] = ()
    absent: Sequence[Absent] = ()
    answered: int = 0  # workers

    @cached_property
    def devices(self) -> DataFrame:
        """A row for each GPU, and one with its `problem` for each worker that gave no figures."""
        places = [(each.host, ", ".join(each.workers) or None) for each in self.shared]
        found = self._as_local_report.devices.reindex(range(len(self.shared) + len(self.absent)))
        found["problem"] = [None] * len(self.shared) + [each.reason for each in self.absent]
        return _with_workers(found, [*places, *((None, each.worker) for each in self.absent)])

    @cached_property
    def ledger(self) -> DataFrame:
        """A GPU's rows add up to its `used`. `worker` is missing where no worker owns the memory."""
        rows = [
            (each.host, worker, each.ledger.device, *entry)
            for each in self.shared
            for worker, entry in zip(each.entry_workers, each.ledger.entries, strict=True)
        ]
        columns = {"device": "Int64", "owner": "object", "kind": "object", "bytes": "Int64"}
        return frame(rows, host="object", worker="object", **columns)

    @cached_property
    def pools(self) -> DataFrame:
        """A row for each allocator of each worker."""
        places = [(each.host, worker) for each in self.shared for worker in each.pool_workers]
        return _with_workers(self._as_local_report.pools.drop(columns="unnamed"), places)

    @cached_property
    def processes(self) -> DataFrame:
        """The processes that are not known to be workers."""
        places = [(each.host, None) for each in self.shared for _ in each.ledger.processes]
        return _with_workers(self._as_local_report.processes, places)

    @cached_property
    def variables(self) -> DataFrame:
        return _with_workers(self._as_local_report.variables, [])

    def since(self, earlier: MemoryReport | None) -> NoReturn:
        raise BadType("since() compares reports of this machine; for a cluster, compare the `devices` frames")

    @property
    def _as_local_report(self) -> MemoryReport:
        return MemoryReport(self.label, self.ledgers, ())

    @cached_property
    def _shown(self) -> list[Block]:
        return list(cluster_blocks.blocks(self.label, self.shared, self.absent, self.answered))


def _with_workers(found: DataFrame, places: Sequence[tuple[str | None, str | None]]) -> DataFrame:
    return frame(places, host="object", worker="object").join(found)


def cluster_report(client: Any, label: str = "", *, timeout: float = 5.0) -> ClusterReport:
    """Report the memory of every GPU that the workers of a `distributed.Client` see. Each counts once.

    A worker that has died, lacks gpu_magics or takes more than `timeout` seconds gets a row that says so.
    """
    if not isinstance(label, str) or not isinstance(timeout, (float, Real)):
        raise BadType("cluster_report takes a client, a label as text, and timeout=SECONDS")
    if not 0 < timeout <= LONGEST_TIMEOUT:
        raise BadValue(f"the timeout is more than 0 and at most {LONGEST_TIMEOUT} s, not {timeout}")
    return report_of(label, *ClusterPoll(client).read(timeout))


def report_of(label: str, readings: Sequence[WorkerReading], absent: Sequence[Absent]) -> ClusterReport:
    shared = merge(readings)
    ledgers = [each.ledger for each in shared]
    return ClusterReport(label, ledgers, (), shared=shared, absent=absent, answered=len(readings))
