"""Asking each worker of a Dask cluster on its own, so that none holds up the rest."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from datetime import datetime
from importlib import import_module
from time import time
from typing import Any, TypeVar

from gpu_magics.display.units import counted
from gpu_magics.errors import BadType, BadValue, Unavailable
from gpu_magics.memory.cluster.merge import merge
from gpu_magics.memory.cluster.worker import WorkerReading
from gpu_magics.memory.live.samples import Absent, Sample, figures_of, notes_of, source_of

SCHEDULER_SECONDS = 10.0
_SAMPLE_SECONDS = 1.0
_REMEMBERED_SECONDS = 600.0  # how long a worker that died keeps its row
_WORKERS_A_SECOND = 100  # every question passes through the scheduler, which has other work

Result = TypeVar("Result")


class ClusterPoll:
    """Its state is touched only on the client's own event loop."""

    def __init__(self, client: Any) -> None:
        self._client = client
        if not isinstance(client, getattr(sys.modules.get("distributed"), "Client", ())):
            raise BadType(f"a cluster is reached through a distributed.Client, not {type(client).__name__}")
        if self._client.asynchronous:
            raise BadValue("an asynchronous client cannot answer while a cell runs; pass an ordinary Client")
        self._addresses: set[str] | None = None
        self._asked: dict[str, asyncio.Future[Any]] = {}
        self._names: dict[str, str] = {}
        self._left: dict[str, float | None] = {}  # when each died; None if it was closed in good order

    @property
    def shortest_interval(self) -> float:
        return max(1.0, len(self._addresses or ()) / _WORKERS_A_SECOND)

    def read(self, patience: float) -> tuple[list[WorkerReading], tuple[Absent, ...]]:
        """Wait at most `patience` seconds. A slower worker is not asked again until it has answered."""
        return self._run(lambda: self._read(patience), patience)

    def sample(self) -> Sample:
        readings, absent = self.read(_SAMPLE_SECONDS)
        shared = merge(readings)
        gauges = [
            (source_of(each.ledger, each.host, each.workers), figures_of(each.ledger, each.utilisation))
            for each in shared
        ]
        return Sample(gauges, notes_of(each.ledger for each in shared), absent)

    def release(self, patience: float = 3.0) -> str:
        """Have every worker free its caches, and say how that went."""
        done, asked = self._run(lambda: self._release(patience), patience)
        words = f"{done} of {counted(asked, 'worker')} freed their caches"
        return f"{words}." if done == asked else f"{words}; one that is busy does so when its task ends."

    def _run(self, work: Callable[[], Coroutine[Any, Any, Result]], patience: float) -> Result:
        if self._client.status != "running":
            raise Unavailable(f"the Dask client is {self._client.status}")
        future = asyncio.run_coroutine_threadsafe(work(), self._client.loop.asyncio_loop)
        try:
            return future.result(patience + SCHEDULER_SECONDS)
        except (TimeoutError, OSError):
            raise Unavailable("the Dask scheduler does not answer") from None
        finally:
            future.cancel()

    async def _read(self, patience: float) -> tuple[list[WorkerReading], tuple[Absent, ...]]:
        addresses = set(await self._client.nthreads())
        if addresses != self._addresses:
            await self._learn_who_came_and_went()
            self._addresses = addresses
        fresh = {address: self._ask(address, "read") for address in addresses - set(self._asked)}
        self._asked = {address: self._asked.get(address) or fresh[address] for address in sorted(addresses)}
        if fresh:
            await asyncio.wait(fresh.values(), timeout=patience)
        readings, absent = [], []
        for address, asked in list(self._asked.items()):
            answer = self._asked.pop(address).result() if asked.done() else None
            if isinstance(answer, WorkerReading):
                readings.append(answer)
            else:
                absent.append(Absent(self._name(address), _reason(answer, patience)))
        absent += [
            Absent(self._name(address), f"died or was cut off at {datetime.fromtimestamp(moment):%H:%M:%S}")
            for address, moment in self._left.items()
            if moment and address not in addresses and time() - moment < _REMEMBERED_SECONDS
        ]
        return readings, tuple(absent)

    async def _learn_who_came_and_went(self) -> None:
        left = {}
        for moment, event in await self._client.get_events("all"):
            removed = isinstance(event, dict) and event.get("action") == "remove-worker"
            if removed and not event.get("expected") and time() - moment < _REMEMBERED_SECONDS:
                address = event["worker"]
                closed = not self._left[address] if address in self._left else await self._was_closed(address)
                left[address] = None if closed else moment
        workers = (await self._client.scheduler.identity())["workers"]
        self._left, self._names = left, {each: self._names.get(each, each) for each in left}
        self._names |= {address: str(worker["name"]) for address, worker in workers.items()}

    async def _was_closed(self, address: str) -> bool:
        """The scheduler does not expect a worker's going even when the cluster scales down."""
        events = await self._client.get_events(address)
        return any(isinstance(event, dict) and event.get("action") == "closing-worker" for _, event in events)

    async def _release(self, patience: float) -> tuple[int, int]:
        asked = [self._ask(address, "release") for address in await self._client.nthreads()]
        done = (await asyncio.wait(asked, timeout=patience))[0] if asked else set()
        return sum(not isinstance(each.result(), Exception) for each in done), len(asked)

    def _ask(self, address: str, job: str) -> asyncio.Future[Any]:
        """Resolves to what this function of cluster_worker returns, or to the exception."""

        # Nested, so that it travels by value: a worker that lacks the package answers, and logs no traceback.
        async def gpu_magics_job(dask_worker: Any) -> object:
            try:
                module = await asyncio.to_thread(import_module, "gpu_magics.memory.cluster.worker")
                return await getattr(module, job)(dask_worker)
            except Exception as error:
                return error

        async def ask() -> object:
            try:
                return (await self._client.run(gpu_magics_job, workers=[address]))[address]
            except Exception as error:
                return error

        return asyncio.ensure_future(ask())

    def _name(self, address: str) -> str:
        name = self._names.get(address, address)
        return address if name == address else f"{name} ({address})"


def _reason(answer: object, patience: float) -> str:
    """Completes "Worker 3 ..."."""
    if answer is None:
        return f"did not answer within {patience:g} s"
    if isinstance(answer, ModuleNotFoundError) and "gpu_magics" in str(answer):
        return "lacks gpu_magics: install it in the worker's environment"
    if isinstance(answer, OSError):
        return "cannot be reached"
    return f"failed with {type(answer).__name__}: {answer}".splitlines()[0][:200]
