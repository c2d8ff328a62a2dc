"""Lets `pickle.load` read the results of an earlier release, after their classes have moved.

A pickle names each class by its module. Loading it imports `gpu_magics` first, which installs the finder
below. Add a line to `MOVED` or `RENAMED` when you move or rename a class that a result can hold.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# From a released module to the one that has its classes today, both inside the package.
MOVED = {
    "arrays.comparison": "arrays.compare.comparison",
    "arrays.describe": "arrays.statistics.describe",
    "arrays.device_vec": "cpp.device_vec",
    "arrays.recorder": "cpp.recorder",
    "checks.report": "checks.check_report",
    "memory.cluster": "memory.cluster.cluster_report",
    "memory.cluster_look": "memory.cluster.cluster_blocks",
    "memory.cluster_merge": "memory.cluster.merge",
    "memory.difference": "memory.report.difference",
    "memory.holdings": "memory.report.holdings",
    "memory.ledger": "memory.ledger.ledger",
    "memory.live.gauges": "memory.live.samples",
    "memory.processes": "memory.ledger.processes",
    "memory.release": "memory.report.release",
    "memory.report": "memory.report.memory_report",
    "memory.state": "memory.ledger.state",
    "memory.usage": "memory.tracking.usage",
    "memory.watch": "memory.tracking.watch",
    "notebook": "host.notebook",
    "timing.attribution": "timing.profile.by_line",
    "timing.bench_result": "timing.bench.bench_result",
    "timing.measure": "timing.measure.measure_time",
    "timing.profile_result": "timing.profile.profile_result",
    "timing.statistics": "timing.uncertainty",
    "timing.verdict": "timing.profile.verdict",
}
RENAMED = {"Attributed": "ProfiledRun"}


def _find_moved(old_module: str, name: str) -> object:
    if not name.lstrip("_")[
        :1
    ].isupper():  # Python also asks a package for submodules that are not yet loaded
        raise AttributeError(f"module {old_module!r} has no attribute {name!r}")
    module = import_module(f"gpu_magics.{MOVED[old_module.removeprefix('gpu_magics.')]}")
    return getattr(module, RENAMED.get(name, name))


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
        if not name.startswith("gpu_magics.") or name.removeprefix("gpu_magics.") not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


# It goes first, because some old paths are still modules or packages, which Python would find by itself.
sys.meta_path.insert(0, _Finder())
