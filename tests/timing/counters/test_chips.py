"""Every metric that we read, on every chip from Turing to Blackwell. CUPTI answers this without a GPU."""

import re
from contextlib import closing
from ctypes import addressof

import pytest

from gpu_magics.cuda.cupti import binding
from gpu_magics.cuda.cupti.chip_metrics import ChipMetrics, supported_chips
from gpu_magics.cuda.cupti.profiler_calls import call
from gpu_magics.timing.counters import metrics

pytestmark = pytest.mark.skipif(not binding.has("cuptiProfilerHostInitialize"), reason="needs CUPTI's wheel")
GENERATIONS = ("TU", "GA", "AD", "GH", "GB")
WITHOUT_TENSOR_CORES = ("TU116", "TU117")


def passes(plan):
    """Return how many times a kernel must run."""
    found = call("cuptiProfilerHostGetNumOfPasses", configImageSize=len(plan), pConfigImage=addressof(plan))
    return int(found.numOfPasses)


def chips(generation=GENERATIONS):
    return [chip for chip in supported_chips() if chip.startswith(generation)]


@pytest.mark.parametrize("generation", GENERATIONS)
def test_each_chip_can_measure_all_our_metrics_together(generation):
    assert chips(generation)
    for name in chips(generation):
        with closing(ChipMetrics(name)) as chip:
            found = metrics.names_on_chip(chip.base_names)
            assert passes(chip.configure(list(found.values()))) <= 20, name
        shares_the_host_s_memory = name.endswith("B")  # a Jetson or a Spark
        lacking = {"dram_bytes", "dram_written", "dram_percent"} if shares_the_host_s_memory else set()
        assert set(metrics._NAMES) - set(found) == lacking, name
        assert all(len(found.keys() & each) >= 3 for each in metrics.OPERATIONS.values()), name


def test_the_tensor_cores_floating_point_operations_are_each_counted_once():
    everything = {name for each in metrics.TENSOR_OPERATIONS.values() for name in each}
    used = set()
    for name in chips():
        with closing(ChipMetrics(name)) as chip:
            ours = metrics.names_on_chip(chip.base_names).keys() & everything
            theirs = {
                f"{base}.sum"
                for base in chip.base_names
                if base.startswith("sm__ops_path_tensor_src_")
                and not re.search("int|sparsity|realtime", base)
            }
        assert ours == theirs, name
        assert bool(ours) == (name not in WITHOUT_TENSOR_CORES), name
        assert not [a for a in ours for b in ours if b.startswith(a.replace(".sum", "_dst"))], name
        used |= ours
    assert used == everything


def test_a_wrong_name_would_be_noticed():
    with closing(ChipMetrics("TU104")) as chip:
        assert chip.has("dram__bytes.sum")
        assert not chip.has("sm__inst_executed_pipe_tma.sum")
        assert not chip.has("dram__bytes.ratio")
