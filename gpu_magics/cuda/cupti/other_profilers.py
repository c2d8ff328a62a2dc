"""A process has room for one user of CUPTI. Who else has it, and who has left it untidy?"""

import os
import sys

from gpu_magics.cuda.cupti import binding

_INJECTED_BY_NVIDIA_TOOLS = ("CUDA_INJECTION64_PATH", "NV_COMPUTE_PROFILER_PERFWORKS_DIR")
_SERIAL_KERNELS, _NOT_COMPATIBLE = 3, 14


def active_profiler() -> str | None:
    """The name of a profiler that is known to be running."""
    if getattr(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False):
        return "torch.profiler"
    jax_state = getattr(sys.modules.get("jax._src.profiler"), "_profile_state", None)
    if getattr(jax_state, "profile_session", None) is not None:
        return "jax.profiler"
    if any(name in os.environ for name in _INJECTED_BY_NVIDIA_TOOLS):
        return "Nsight or compute-sanitizer"
    return None


def torch_may_have_profiled() -> bool:
    return "torch.autograd.profiler" in sys.modules


def kernels_are_traced() -> bool:
    """It finds a torch.profiler that is warming up too: CUPTI traces kernels in one way at a time."""
    status = binding.attempt("cuptiActivityEnable", _SERIAL_KERNELS)
    if not status:
        binding.attempt("cuptiActivityDisable", _SERIAL_KERNELS)
    return status == _NOT_COMPATIBLE
