"""The contexts that the user's code has made."""

from typing import NamedTuple
from uuid import UUID

from gpu_magics.cuda.driver.calls import api, call, started

_primary_handles: dict[int, int] = {}


class Context(NamedTuple):
    """`with context:` makes it current, and then puts back whatever was current before, or none."""

    handle: int
    device: int  # CUDA's ordinal, as the user's code numbers devices

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self.handle)

    def __exit__(self, *exception: object) -> None:
        api().cuCtxPopCurrent()


def current_context() -> Context | None:
    if not started() or not (handle := int(call("cuCtxGetCurrent"))):
        return None
    status, device = api().cuCtxGetDevice()
    if status:  # a context that was destroyed, or lost to a fatal error
        return next((Context(handle, d) for d, known in _primary_handles.items() if known == handle), None)
    return Context(handle, int(device))


def primary_context(device: int) -> Context | None:
    """Return the context that the CUDA runtime and the array libraries use on `device`, if it is active."""
    if not call("cuDevicePrimaryCtxGetState", device)[1]:
        return None
    if device not in _primary_handles:
        # Release it at once, or we would keep the context alive. The handle stays valid.
        _primary_handles[device] = int(call("cuDevicePrimaryCtxRetain", device))
        call("cuDevicePrimaryCtxRelease", device)
    return Context(_primary_handles[device], device)


def primary_contexts() -> list[Context]:
    devices = range(call("cuDeviceGetCount") if started() else 0)
    return [context for device in devices if (context := primary_context(device))]


def contexts_in_use() -> list[Context]:
    """Return every active primary context, and this thread's current one. None exists before CUDA starts."""
    contexts = primary_contexts()
    current = current_context()
    return contexts if current is None or current in contexts else [*contexts, current]


def free_and_total_bytes(context: Context) -> tuple[int, int]:
    with context:
        free, total = call("cuMemGetInfo")
    return free, total


def device_uuids() -> list[str] | None:
    """Return the UUID of each visible device or MIG instance, or None before CUDA has started."""
    if not started():
        return None
    function = "cuDeviceGetUuid_v2" if hasattr(api(), "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    devices = range(call("cuDeviceGetCount"))
    return [str(UUID(bytes=bytes(call(function, device).bytes))) for device in devices]
