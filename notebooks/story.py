"""Lets the notebooks run without a GPU. Then `xp` is NumPy, and cells marked as needing a GPU are skipped."""

from importlib import import_module

from IPython import get_ipython

import gpu_magics

MARK = "# needs a GPU"
no_gpu = gpu_magics.device_info().no_gpu
xp = import_module("numpy" if no_gpu else "cupy")


def skip_if_marked(lines):
    message = f"This step needs a GPU, so it did not run. {no_gpu}"
    return [f"print({message!r})\n"] if any(MARK in line for line in lines) else lines


if no_gpu:
    get_ipython().input_transformers_cleanup.append(skip_if_marked)
