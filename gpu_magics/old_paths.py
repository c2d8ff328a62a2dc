"""Lets `pickle.load` read the results of an earlier release, after their classes have moved.

A pickle names each class by its module. Loading it imports `gpu_magics` first, which installs the finder
below. Add a line to `MOVED` when you move or rename a class that a result can hold.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# From the released path to today's path, both inside the package.
MOVED = {
    "arrays.comparison.Comparison": "arrays.compare.comparison.Comparison",
    "arrays.describe._Frame": "arrays.statistics.describe._Frame",
    "arrays.describe._Series": "arrays.statistics.describe._Series",
    "arrays.device_vec.DeviceVec": "cpp.device_vec.DeviceVec",
    "arrays.recorder.Recorder": "cpp.recorder.Recorder",
    "checks.report.CheckReport": "checks.check_report.CheckReport",
    "memory.cluster.ClusterReport": "memory.cluster.cluster_report.ClusterReport",
    "memory.cluster_look.Cell": "memory.cluster.cluster_blocks.Cell",
    "memory.cluster_look.DeviceTable": "memory.cluster.cluster_blocks.DeviceTable",
    "memory.cluster_merge.SharedDevice": "memory.cluster.merge.SharedDevice",
    "memory.difference.LedgerChange": "memory.report.difference.LedgerChange",
    "memory.difference.MemoryDifference": "memory.report.difference.MemoryDifference",
    "memory.difference.VariableChange": "memory.report.difference.VariableChange",
    "memory.holdings.Holder": "memory.report.holdings.Holder",
    "memory.holdings.Holding": "memory.report.holdings.Holding",
    "memory.ledger.DeviceLedger": "memory.ledger.ledger.DeviceLedger",
    "memory.ledger.Entry": "memory.ledger.ledger.Entry",
    "memory.live.gauges.Absent": "memory.live.samples.Absent",
    "memory.processes.Process": "memory.ledger.processes.Process",
    "memory.release.Release": "memory.report.release.Release",
    "memory.report.MemoryReport": "memory.report.memory_report.MemoryReport",
    "memory.state.BriefReport": "memory.ledger.state.BriefReport",
    "memory.state.HostMemoryState": "memory.ledger.state.HostMemoryState",
    "memory.state.MemoryState": "memory.ledger.state.MemoryState",
    "memory.usage.LineUsage": "memory.tracking.usage.LineUsage",
    "memory.usage.MemoryUsage": "memory.tracking.usage.MemoryUsage",
    "memory.usage.SourceUsage": "memory.tracking.usage.SourceUsage",
    "memory.usage.Span": "memory.tracking.usage.Span",
    "memory.watch.WatchSwitch": "memory.tracking.watch.WatchSwitch",
    "notebook.Place": "host.notebook.Place",
    "timing.attribution.Attributed": "timing.profile.by_line.ProfiledRun",
    "timing.bench_result.Benchmark": "timing.bench.bench_result.Benchmark",
    "timing.measure.Timing": "timing.measure.measure_time.Timing",
    "timing.profile_result.Profile": "timing.profile.profile_result.Profile",
    "timing.statistics.Speedup": "timing.uncertainty.Speedup",
    "timing.verdict.Verdict": "timing.profile.verdict.Verdict",
}
_OLD_MODULES = {f"gpu_magics.{path.rpartition('.')[0]}" for path in MOVED}


def _find_moved(old_module: str, name: str) -> object:
    new_path = MOVED.get(f"{old_module.removeprefix('gpu_magics.')}.{name}")
    if new_path is None:
        raise AttributeError(f"module {old_module!r} has no attribute {name!r}")
    module, _, new_name = new_path.rpartition(".")
    return getattr(import_module(f"gpu_magics.{module}"), new_name)


class _Loader(SourceFileLoader):
    """Adds the old names to a module. If the module's file is gone, it has only those names."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = partial(_find_moved, spec.name)
        return module

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in _OLD_MODULES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


# It goes first, because some old paths are still modules or packages, which Python would find by itself.
sys.meta_path.insert(0, _Finder())
