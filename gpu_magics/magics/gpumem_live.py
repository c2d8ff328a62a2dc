"""`%gpumem --live` and `%gpumem --cluster`."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from gpu_magics.magics.call import Call

if TYPE_CHECKING:
    from gpu_magics.widgets.monitor.monitor import MemoryMonitor

# By the client's id and the device. Asking again for the same chart closes the earlier one.
_monitors: WeakValueDictionary[tuple[int, int | None], MemoryMonitor] = WeakValueDictionary()


def run(call: Call) -> object:
    flags = call.flags
    client = call.evaluate(flags.cluster) if flags.cluster else None
    if flags.cluster and client is None:
        call.refuse(f"--cluster takes a distributed.Client, and {flags.cluster} is None")
    if flags.cluster and flags.device is not None:
        call.refuse("--device chooses one of this machine's GPUs, so it does not go with --cluster")
    if not flags.live:
        from gpu_magics.memory.cluster.cluster_report import cluster_report

        return call.finish(cluster_report(client, call.text))
    if call.session.notebook.front_end() == "terminal" and not flags.quiet:
        instead = f"--cluster {flags.cluster}" if flags.cluster else "--watch on"
        call.refuse(f"--live needs a notebook to draw in; in a terminal, use `%gpumem {instead}`")

    from gpu_magics.widgets.monitor.monitor import MemoryMonitor

    interval = call.session.settings.live_interval if flags.interval is None else flags.interval
    monitor = MemoryMonitor(interval, client, device=flags.device)
    if earlier := _monitors.get(key := (id(client), flags.device)):
        earlier.close()
    _monitors[key] = monitor
    return call.finish(monitor)
