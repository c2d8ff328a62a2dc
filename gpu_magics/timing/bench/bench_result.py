"""The result of a benchmark, and how it looks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpu_magics.display.blocks import Block, Headline, Note
from gpu_magics.display.units import counted, duration
from gpu_magics.timing import uncertainty
from gpu_magics.timing.result import Result
from gpu_magics.timing.uncertainty import Estimate, Samples

if TYPE_CHECKING:
    import pandas as pd


@dataclass(repr=False, eq=False)
class Benchmark(Result):
    """Medians per run, in seconds: `busy` from the trace, and `elapsed`, `host` and `wall` without it.

    `first_run` is the wall time of the first call, which is in no median. `runs` counts every call.
    `bandwidth`, `flop_rate` and `speedup` are there when they were asked for; `speedups` has the intervals.
    """

    first_run: float | None = None
    runs: int = 0
    _samples: dict[str, Samples] = field(default_factory=dict)
    _unsettled: list[str] = field(default_factory=list)  # the clocks that the time budget cut short

    @property
    def noise(self) -> float | None:
        """The interquartile range over the median: of busy time, or failing that of elapsed or wall time."""
        clock = self._rate_clock() or "host"
        return uncertainty.noise(self._samples[clock])

    @property
    def samples(self) -> pd.DataFrame:
        """A row for each measured run. A traced run has only `busy`, and the others have the rest."""
        import pandas as pd

        untraced = pd.DataFrame({clock: each for clock, each in self._samples.items() if clock != "busy"})
        both = pd.concat([untraced, pd.DataFrame({"busy": self._samples.get("busy", [])})], ignore_index=True)
        return both.reindex(columns=["busy", "elapsed", "host", "wall"]).astype("Float64")

    def _estimates(self) -> dict[str, Estimate]:
        return {c: uncertainty.estimate(each, c) for c, each in self._samples.items() if c != "host"}

    def _blocks(self) -> Iterator[Block]:
        clocks: list[str] = [clock for clock in ("busy", "elapsed") if clock in self._samples]
        clocks = clocks or ["wall" if "wall" in self._samples else "host"]
        noises = [
            f"{noise:.1%} {clock}" if len(clocks) > 1 else f"{noise:.1%}"
            for clock in clocks
            if (noise := uncertainty.noise(self._samples[clock])) is not None
        ]
        answer = ", ".join(self._times(*clocks, digits=4 if self.busy else 3))
        yield Headline(f"{self._title()}{answer} per run", f"(noise {', '.join(noises)})" if noises else "")
        measured = sum(len(self._samples.get(clock, ())) for clock in ("busy", "host"))
        unsettled = " and ".join(self._unsettled)
        yield Note(
            f"Ran {counted(self.runs, 'time')}, {measured:,} of them measured. "
            f"The first run, left out, took {duration(self.first_run)}."
            + (unsettled and f" The time budget ended before the {unsettled} time had settled.")
        )
        yield from self._remarks()
