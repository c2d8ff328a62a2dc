"""What a program can change in a loaded module: its variables, and its kernels' settings."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gpu_magics.cuda.driver.calls import api, call

_SETTINGS = ("MAX_DYNAMIC_SHARED_SIZE_BYTES", "PREFERRED_SHARED_MEMORY_CARVEOUT")


class ModuleState(NamedTuple):
    variables: dict[str, np.ndarray]  # the bytes of each __constant__ and __device__ variable
    settings: dict[str, list[int]]  # by kernel


def read_state(module: int, words: Iterable[str]) -> ModuleState:
    """The driver cannot list a module's variables, so it is asked whether each of `words` names one."""
    state = ModuleState({}, {})
    for word in words:
        status, address, size = api().cuModuleGetGlobal(module, word.encode())
        if not status:
            state.variables[word] = content = np.empty(size, np.uint8)
            call("cuMemcpyDtoH", content.ctypes.data, address, size)
        elif not (kernel := api().cuModuleGetFunction(module, word.encode()))[0]:
            state.settings[word] = [call("cuFuncGetAttribute", key, kernel[1]) for key in _keys()]
    return state


def write_state(module: int, state: ModuleState) -> None:
    for name, content in state.variables.items():
        address, size = call("cuModuleGetGlobal", module, name.encode())
        call("cuMemcpyHtoD", address, content.ctypes.data, min(size, content.nbytes))
    for name, values in state.settings.items():
        kernel = call("cuModuleGetFunction", module, name.encode())
        for key, value in zip(_keys(), values, strict=True):
            if call("cuFuncGetAttribute", key, kernel) != value:
                call("cuFuncSetAttribute", kernel, key, value)


def _keys() -> list[Any]:
    return [getattr(api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}") for name in _SETTINGS]
