"""The metrics of one kind of chip: their names, and their values from the counters. It needs no GPU."""

from collections.abc import Sequence
from contextlib import closing
from ctypes import Array, addressof, c_char, c_char_p, c_double, create_string_buffer
from functools import cached_property

from gpu_magics.cuda.cupti.profiler_calls import ProfilerError, call

Image = Array[c_char]  # CUPTI's word for a block of bytes that only it can read
# The usual ending of a name, for each of CUPTI's types of metric: counters, ratios and throughputs.
_ENDINGS = (".sum", ".ratio", ".avg.pct_of_peak_sustained_elapsed")


def supported_chips() -> list[str]:
    chips = call("cuptiProfilerHostGetSupportedChips")
    return [name.decode() for name in chips.ppChipNames[: chips.numChips]]


def c_names(names: Sequence[str]) -> "Array[c_char_p]":
    return (c_char_p * len(names))(*(name.encode() for name in names))


class ChipMetrics:
    """`chip` is a name such as GH100. `availability` says which counters a real device can give."""

    def __init__(self, chip: str, availability: Image | None = None) -> None:
        self.chip, self._availability = chip, availability
        self._host = call(
            "cuptiProfilerHostInitialize",
            pChipName=chip.encode(),
            pCounterAvailabilityImage=addressof(availability) if availability else None,
        ).pHostObject

    def close(self) -> None:
        call("cuptiProfilerHostDeinitialize", pHostObject=self._host)

    @cached_property
    def base_names(self) -> dict[str, str]:
        """The usual ending of each metric, by its name without an ending."""
        endings: dict[str, str] = {}
        for kind, ending in enumerate(_ENDINGS):
            found = call("cuptiProfilerHostGetBaseMetrics", pHostObject=self._host, metricType=kind)
            endings |= {name.decode(): ending for name in found.ppMetricNames[: found.numMetrics]}
        return endings

    def has(self, name: str) -> bool:
        """Say whether a whole name, such as `dram__bytes.sum`, can be measured."""
        if not (name.isascii() and name.isprintable()):
            return False
        with closing(ChipMetrics(self.chip, self._availability)) as trial:
            try:
                trial.configure([name])
            except ProfilerError:
                return False
        return True

    def configure(self, names: Sequence[str]) -> Image:
        """Return the plan by which the device collects these metrics. Call it once."""
        host = {"pHostObject": self._host}
        call("cuptiProfilerHostConfigAddMetrics", **host, ppMetricNames=c_names(names), numMetrics=len(names))
        plan = create_string_buffer(call("cuptiProfilerHostGetConfigImageSize", **host).configImageSize)
        call(
            "cuptiProfilerHostGetConfigImage", **host, configImageSize=len(plan), pConfigImage=addressof(plan)
        )
        return plan

    def evaluate(self, counts: Image, index: int, names: Sequence[str]) -> dict[str, float]:
        values = (c_double * len(names))()
        call(
            "cuptiProfilerHostEvaluateToGpuValues",
            pHostObject=self._host,
            pCounterDataImage=addressof(counts),
            counterDataImageSize=len(counts),
            rangeIndex=index,
            ppMetricNames=c_names(names),
            numMetrics=len(names),
            pMetricValues=values,
        )
        return dict(zip(names, values, strict=True))
