"""`%gpumem --live` and `%gpumem --cluster`."""

from gpu_magics.magics.call import Call


def run(call: Call) -> object:
    flags = call.flags
    client = call.evaluate(flags.cluster) if flags.cluster else None
    if flags.cluster and client is None:
        call.refuse(f"--cluster takes a distributed.Client, and {flags.cluster} is None")
    if not flags.live:
        from gpu_magics.memory.cluster.cluster_report import cluster_report

        return call.finish(cluster_report(client, call.text))
    if call.session.notebook.front_end() == "terminal" and not flags.quiet:
        instead = f"--cluster {flags.cluster}" if flags.cluster else "--watch on"
        call.refuse(f"--live needs a notebook to draw in; in a terminal, use `%gpumem {instead}`")

    from gpu_magics.widgets.monitor.monitor import monitor_memory

    interval = call.session.settings.live_interval if flags.interval is None else flags.interval
    return call.finish(monitor_memory(interval, client, device=flags.device))
