"""Hardware that we lack: many GPUs and hosts, put through the real accounting."""

import threading
import time

from gpu_magics.cuda import devices
from gpu_magics.cuda.devices import Device
from gpu_magics.libraries.base import Pool
from gpu_magics.memory.cluster.worker import WorkerReading
from gpu_magics.memory.ledger.ledger import account
from gpu_magics.memory.ledger.processes import Process, Shares
from gpu_magics.memory.ledger.state import Capacity
from gpu_magics.memory.live import local

GiB = 2**30
TOTAL = 80 * GiB


def ledger(*, used, ours, pools=(), others=None, device=0, uuid="a"):
    """Sizes in GiB. `ours` is None where the process is not identified, and `others` is by PID."""
    listed = tuple(Process(pid, gib * GiB) for pid, gib in (others or {}).items())
    shares = Shares(None, listed, "it is in a container") if ours is None else Shares(ours * GiB, listed)
    return account(
        Device(device, "Made-up GPU", uuid, None), Capacity(TOTAL, TOTAL - used * GiB), shares, pools
    )


def pool(in_use, cached, name="CuPy", device=0, **rest):
    return Pool(device, name, in_use * GiB, cached * GiB, **rest)


def worker(name, pid, *ledgers, host="node"):
    return WorkerReading(name, host, pid, list(ledgers), {each.uuid: 0.5 for each in ledgers})


def many_workers(count):
    """Eight to a host, each with a GPU of its own."""

    def one(n):
        in_use = n * 37 % 61
        held = {"used": in_use + 10, "ours": in_use + 7, "pools": [pool(in_use, 6)], "others": {9: 2}}
        return worker(str(n), 100 + n, ledger(**held, device=n % 8, uuid=f"u{n}"), host=f"node{n // 8}")

    return [one(n) for n in range(count)]


class Card:
    """Stands in for the monitor's reading of this machine. Set its figures, in GiB."""

    def __init__(self, count=1):
        self.count, self.readings = count, 0
        self.reset()

    def reset(self):
        self.in_use = self.cached = self.failures = 0
        self.answering = threading.Event()
        self.answering.set()

    def install(self):
        local.read_ledgers = self._read

    def wait_for_sample(self):
        enough = self.readings + 5  # a sample can take three, and one may have begun already
        while self.readings < enough:
            time.sleep(0.005)

    def _read(self, device, *, describe):
        if device is not None:
            devices.device(device)
        self.answering.wait(60)
        if self.failures:
            self.failures -= 1
            raise OSError("the GPU is lost")
        ledgers = [self._ledger(number) for number in range(self.count)]
        self.readings += 1
        return ledgers

    def _ledger(self, number):
        in_use, cached = self.in_use + number * 7 % 23, self.cached
        held = {"used": in_use + cached + 3, "ours": in_use + cached + 1, "pools": [pool(in_use, cached)]}
        return ledger(**held, others={9: 2}, device=number, uuid=f"u{number}")
