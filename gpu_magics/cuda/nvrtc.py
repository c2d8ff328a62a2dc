"""NVRTC, with which CuPy compiles kernels. CuPy's wheel does not include it."""

from importlib.metadata import distributions

from gpu_magics.cuda import presence


def why_no_compiler() -> str | None:
    """Return the reason as a sentence, or None if NVRTC loads. This starts no CUDA."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        load_nvidia_dynamic_lib("nvrtc")
    except (ImportError, RuntimeError):
        # A CUDA 13 driver also runs the CUDA 12 build, and the two builds cannot share an environment.
        extra = "cu12" if any(distributions(name="cupy-cuda12x")) else presence.cuda_extra()
        wheel = f"cupy-cuda{extra.removeprefix('cu')}x"
        return f'CuPy finds no NVRTC to compile kernels with: run `pip install "{wheel}[ctk]"`, then restart.'
    return None
