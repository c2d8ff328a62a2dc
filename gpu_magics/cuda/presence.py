"""Why there is no GPU to measure, or no way to reach it, in words for the user."""

from gpu_magics.cuda import devices, nvml, packages
from gpu_magics.cuda.driver import calls
from gpu_magics.errors import Unavailable

_OLDEST_FOR_CUDA_13 = (7, 5)  # compute capability


def why_no_gpu() -> str | None:
    """Return a sentence that starts with "No GPU", or None if there is a GPU. This starts no CUDA."""
    if calls.started():
        return None
    cause = devices.why_none_visible()
    return cause and f"No GPU: {cause}."


def why_no_cuda_13() -> str | None:
    """Return a clause if the driver, or a visible GPU, is known to be too old for CUDA 13's libraries."""
    if (nvml.cuda_version() or 13000) < 13000:
        return "CUDA 13 needs driver 580 or later"
    for device in devices.visible():
        capability = nvml.ask(device.gpu, "CudaComputeCapability")
        if capability and tuple(capability) < _OLDEST_FOR_CUDA_13:
            return f"CUDA 13 does not support the {device.name}"
    return None


def cuda_extra() -> str:
    """Return the extra that suits the driver, the GPUs and the packages that are already installed."""
    if not nvml.cuda_version() or why_no_cuda_13():
        return "cu12"
    if packages.version_of("cupy-cuda13x"):
        return "cu13"
    # A CUDA 13 driver also runs the CUDA 12 builds. PyTorch's installs the runtime's wheel, and pins others.
    return "cu12" if any(map(packages.version_of, ("cupy-cuda12x", "nvidia-cuda-runtime-cu12"))) else "cu13"


def needs_extra(extra: str = "") -> str:
    """Return the end of a sentence: which extra is needed (by default CUDA's), and how to install it."""
    extra = extra or cuda_extra()
    if url := packages.our_url():
        install = f'`pip install "gpu_magics[{extra}] @ {url}"`'
    else:
        install = f'`pip install ".[{extra}]"` in the gpu_magics folder'
    other_cupy = {"cu12": "cupy-cuda13x", "cu13": "cupy-cuda12x"}.get(extra)
    if other_cupy and packages.version_of(other_cupy):  # the two builds overwrite each other's files
        install = f"`pip uninstall cupy-cuda13x cupy-cuda12x` and {install}"
    return f"needs the {extra} extra: run {install}, then restart"


def why_no_cuda(feature: str) -> str | None:
    """Say why `feature`, such as "GPU timing", cannot use the CUDA driver here, or return None."""
    return why_no_gpu() or (None if calls.bindings_installed() else f"{feature} {needs_extra()}.")


def require_cuda(feature: str) -> None:
    """Refuse device work that cannot succeed. Without NVML we cannot know, so the work is tried."""
    if (reason := why_no_cuda(feature)) and not devices.only_cuda_can_tell():
        raise Unavailable(reason if reason.startswith(feature) else f"{feature} needs a GPU. {reason}")
