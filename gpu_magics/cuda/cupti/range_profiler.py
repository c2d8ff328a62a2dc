"""Reads the hardware counters of single launches. CUPTI must be attached, as it is inside a Trace.

One run of a kernel can give only a few counters. So CUPTI saves the device's memory, and replays the kernel
as often as needed, with the memory restored before each pass.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from ctypes import addressof, create_string_buffer

from gpu_magics.cuda.cupti import binding
from gpu_magics.cuda.cupti.chip_metrics import ChipMetrics, Image, c_names
from gpu_magics.cuda.cupti.profiler_calls import SUPPORT_FIELDS, ProfilerError, call
from gpu_magics.cuda.driver.contexts import Context

_AUTO_RANGE, _KERNEL_REPLAY = 1, 2
_UNSUPPORTED, _DISABLED = 1, 2
_MOST_RANGES = 2  # one more than we expect, so that we notice a second


@contextmanager
def initialized() -> Iterator[None]:
    """All other functions here work only inside this block."""
    call("cuptiProfilerInitialize")
    try:
        yield
    finally:
        # Before 13, this call is cuptiFinalize, which ends every trace. Ours makes that call when it closes.
        if not binding.is_for_cuda_12():
            _attempt("cuptiProfilerDeInitialize")


def unsupported_parts(device: int) -> list[str]:
    """Return those of SUPPORT_FIELDS that rule the counters out on this device."""
    support = call("cuptiProfilerDeviceSupported", cuDevice=device)
    return [field for field in SUPPORT_FIELDS if getattr(support, field) in (_UNSUPPORTED, _DISABLED)]


def chip_metrics(context: Context) -> ChipMetrics:
    chip = call("cuptiDeviceGetChipName", deviceIndex=context.device).pChipName.decode()
    size = call("cuptiProfilerGetCounterAvailability", ctx=context.handle).counterAvailabilityImageSize
    availability = create_string_buffer(size)
    call(
        "cuptiProfilerGetCounterAvailability",
        ctx=context.handle,
        counterAvailabilityImageSize=size,
        pCounterAvailabilityImage=addressof(availability),
    )
    return ChipMetrics(chip, availability)


@contextmanager
def counting(context: Context, names: Sequence[str], plan: Image) -> Iterator[Image]:
    """Count the launches in the block. The image holds their counts once the block has ended.

    Never launch a graph in the block: that ends in an illegal instruction, and the context is lost.
    """
    with ExitStack() as stack:
        enabled = call("cuptiRangeProfilerEnable", ctx=context.handle)
        profiler = {"pRangeProfilerObject": enabled.pRangeProfilerObject}
        stack.callback(_attempt, "cuptiRangeProfilerDisable", **profiler)
        needed = call(
            "cuptiRangeProfilerGetCounterDataSize",
            **profiler,
            pMetricNames=c_names(names),
            numMetrics=len(names),
            maxNumOfRanges=_MOST_RANGES,
            maxNumRangeTreeNodes=_MOST_RANGES,
        )
        counts = create_string_buffer(needed.counterDataSize)
        call(
            "cuptiRangeProfilerCounterDataImageInitialize",
            **profiler,
            counterDataSize=len(counts),
            pCounterData=addressof(counts),
        )
        call(
            "cuptiRangeProfilerSetConfig",
            **profiler,
            configSize=len(plan),
            pConfig=addressof(plan),
            counterDataImageSize=len(counts),
            pCounterDataImage=addressof(counts),
            range=_AUTO_RANGE,
            replayMode=_KERNEL_REPLAY,
            maxRangesPerPass=_MOST_RANGES,
            numNestingLevels=1,
            minNestingLevel=1,
            targetNestingLevel=1,
        )
        call("cuptiRangeProfilerStart", **profiler)
        try:
            yield counts
        except BaseException:
            _attempt("cuptiRangeProfilerStop", **profiler)
            raise
        call("cuptiRangeProfilerStop", **profiler)
        call("cuptiRangeProfilerDecodeData", **profiler)


def launches_in(counts: Image) -> int:
    image = {"pCounterDataImage": addressof(counts), "counterDataImageSize": len(counts)}
    return int(call("cuptiRangeProfilerGetCounterDataInfo", **image).numTotalRanges)


def _attempt(function: str, **fields: object) -> None:
    with suppress(ProfilerError):
        call(function, **fields)
