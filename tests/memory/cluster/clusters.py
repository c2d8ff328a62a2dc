"""Real Dask clusters of processes, on loopback."""

import logging
from contextlib import contextmanager


@contextmanager
def local_client(workers, **options):
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=1, memory_limit=0, **settings, **options
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def addresses(client):
    """Each worker's address, by its name as text."""
    return {str(name): address for address, name in client.run(lambda dask_worker: dask_worker.name).items()}
