"""Why there is no GPU to measure, or no way to reach it, in words for the user."""

from gpu_magics.cuda import devices, nvml
from gpu_magics.cuda.driver import calls
from gpu_magics.errors import Unavailable


def why_no_gpu() -> str | None:
    """Return a sentence that starts with "No GPU", or None if there is a GPU. This starts no CUDA."""
    if calls.started():
        return None
    cause = devices.why_none_visible()
    return cause and f"No GPU: {cause}."


def cuda_extra() -> str:
    """Return the extra that suits this machine's driver."""
    return "cu13" if (nvml.cuda_version() or 0) >= 13000 else "cu12"


def needs_extra(extra: str = "") -> str:
    """Return the end of a sentence: which extra is needed (by default CUDA's), and how to install it."""
    extra = extra or cuda_extra()
    return f'needs the {extra} extra: run `pip install ".[{extra}]"` in the gpu_magics folder, then restart'


def why_no_cuda(feature: str) -> str | None:
    """Say why `feature`, such as "GPU timing", cannot use the CUDA driver here, or return None."""
    return why_no_gpu() or (None if calls.bindings_installed() else f"{feature} {needs_extra()}.")


def require_cuda(feature: str) -> None:
    """Refuse device work that cannot succeed. Without NVML we cannot know, so the work is tried."""
    if (reason := why_no_cuda(feature)) and not devices.only_cuda_can_tell():
        raise Unavailable(reason if reason.startswith(feature) else f"{feature} needs a GPU. {reason}")
