"""Finds other users of CUPTI. A process can have only one at a time."""

import os
import sys

from gpu_magics.cuda.cupti import binding
from gpu_magics.cuda.cupti.records import SERIAL_KERNEL

_INJECTED_BY_NVIDIA_TOOLS = ("CUDA_INJECTION64_PATH", "NV_COMPUTE_PROFILER_PERFWORKS_DIR")
_NOT_COMPATIBLE = 14


def active_profiler() -> str | None:
    """Return the name of a profiler that is known to be running."""
    if getattr(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False):
        return "torch.profiler"
    jax_state = getattr(sys.modules.get("jax._src.profiler"), "_profile_state", None)
    if getattr(jax_state, "profile_session", None) is not None:
        return "jax.profiler"
    if any(name in os.environ for name in _INJECTED_BY_NVIDIA_TOOLS):
        return "Nsight or compute-sanitizer"
    return None


def starting_points() -> dict[str, tuple[object, str]]:
    """Return, for each profiler, the module and the function that it calls just before it takes CUPTI."""
    return {
        "torch.profiler": (sys.modules.get("torch.autograd.profiler"), "_prepare_profiler"),
        "jax.profiler": (getattr(sys.modules.get("jax._src.profiler"), "_profiler", None), "ProfilerSession"),
    }


def torch_may_have_profiled() -> bool:
    return "torch.autograd.profiler" in sys.modules


def kernels_are_traced() -> bool:
    """Say whether anyone records kernels, such as a torch.profiler that is warming up.

    CUPTI then refuses to record them in its other, serial way.
    """
    status = binding.attempt("cuptiActivityEnable", SERIAL_KERNEL)
    if not status:
        binding.attempt("cuptiActivityDisable", SERIAL_KERNEL)
    return status == _NOT_COMPATIBLE
