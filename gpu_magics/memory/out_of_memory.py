"""The panel under an out-of-memory error. Making it allocates nothing on the GPU."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from traceback import walk_tb

from gpu_magics import libraries
from gpu_magics.cuda import devices
from gpu_magics.display.blocks import Block, Displayable, Headline, Note
from gpu_magics.display.units import size
from gpu_magics.memory import advice, look
from gpu_magics.memory.report import CUT_SHORT, MemoryReport, memory_report

_REQUEST = re.compile(r"allocat(?:e|ing) (\d[\d,]*(?:\.\d+)?) ?([KMGTPE]?)(?:bytes|i?B)\b")
_DEVICE = re.compile(r"\bGPU[ _](\d+)")
_FITS = "That fits now, so either {}'s own limit refused it, or the memory has been freed since."
_FIXED = (
    "{} keeps to the {} that it preallocated, of which {} is free. "
    "`XLA_PYTHON_CLIENT_MEM_FRACTION`, set before it starts, changes that share."
)
_LARGEST_SHOWN = 5
_MOST_REMEDIES = 3
_LONGEST_CHAIN = 5


@dataclass(frozen=True, repr=False)
class OutOfMemory(Displayable):
    library: str
    requested: int | None
    report: MemoryReport  # of the one device

    def _blocks(self) -> Iterator[Block]:
        (ledger,) = self.report.ledgers
        asked = f"asked for {size(self.requested)}" if self.requested else "did not say how much it asked for"
        yield Headline(
            f"Out of memory on GPU {ledger.device}: {self.library} {asked}.",
            f"{size(ledger.free)} of {size(ledger.total)} is free.",
            "bad",
        )
        yield from (Note(remedy, "warning") for remedy in self._remedies())
        yield look.bar(ledger)
        yield from look.holdings_blocks([ledger], self.report.holdings, _LARGEST_SHOWN)
        if not self.report.complete:
            yield Note(CUT_SHORT)

    def _remedies(self) -> list[str]:
        (ledger,), holdings = self.report.ledgers, self.report.holdings
        own = [pool for pool in ledger.pools if pool.name.startswith(self.library)]
        # A library empties its own cache before it gives up; what is left there cannot be had.
        theirs = [pool for pool in ledger.pools if pool not in own]
        fixed = next((pool for pool in own if pool.preallocation_setting), None)
        room = fixed.cached if fixed else ledger.free or 0
        missing = self.requested and max(self.requested - room, 0)
        pooled = sum(pool.in_use + pool.cached for pool in ledger.pools)
        least = min(missing or self.requested or pooled, pooled) // 20 + 1  # less would hardly help
        impossible = (self.requested or 0) > (ledger.total or 2**63)
        remedies = (
            impossible and "That is more than the whole device has: check the shape, or work in pieces.",
            missing == 0 and not fixed and _FITS.format(self.library),
            advice.hidden_advice(holdings, least),
            advice.graph_advice(holdings, least),
            not fixed and advice.cache_advice(theirs, least),
            not fixed and advice.preallocation_advice(theirs),
            not fixed and advice.process_advice(ledger, missing or (ledger.total or 0) // 4),
            not impossible and advice.deletion_advice(holdings, missing, least),
        )
        found = [remedy for remedy in remedies if isinstance(remedy, str)][:_MOST_REMEDIES]
        if fixed and not impossible:
            found.append(_FIXED.format(self.library, size(fixed.in_use + fixed.cached), size(fixed.cached)))
        return found or ["Nothing that has a name would free enough: try a smaller size."]


def explain_out_of_memory(error: BaseException) -> OutOfMemory | None:
    """None unless a library ran out of GPU memory, in `error` or in an error that it was raised from."""
    for _ in range(_LONGEST_CHAIN):
        library = next((each for each in libraries.imported() if each.is_out_of_memory(error)), None)
        if library and devices.visible():
            named = _DEVICE.search(str(error))
            device = int(named[1]) if named and int(named[1]) < len(devices.visible()) else None
            return OutOfMemory(
                library.name, requested_bytes(error), memory_report(device=devices.device(device).number)
            )
        if error.__cause__ is None:
            break
        error = error.__cause__
    return None


def requested_bytes(error: BaseException) -> int | None:
    if match := _REQUEST.search(str(error)):
        return round(float(match[1].replace(",", "")) * (1 << 10 * " KMGTPE".index(match[2] or " ")))
    # Numba's message has no size, but its allocator's frame does.
    for frame, _ in walk_tb(error.__traceback__):
        if frame.f_code.co_name == "memalloc" and isinstance(count := frame.f_locals.get("size"), int):
            return count
    return None
