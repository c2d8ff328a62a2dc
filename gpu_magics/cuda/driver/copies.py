"""Copies from a device to the host. Each needs a current context, and has finished when it returns."""

from gpu_magics.cuda.driver.calls import api, call

MAX_PITCH = 2**31 - 1
_PORTABLE = 1  # pinned for every context
_PER_THREAD_STREAM = 2  # the driver owns it, so it cannot go stale with a context


def pin(address: int, nbytes: int) -> bool:
    """Page-lock host memory until its context ends. Copies into it are right either way, only slower."""
    return not api().cuMemHostRegister(address, nbytes, _PORTABLE)[0]


def copy_rows(target: int, source: int, width: int, height: int, pitch: int) -> None:
    """Pack `height` rows of `width` bytes, which start `pitch` bytes apart, at `target`."""
    if height == 1:
        call("cuMemcpyAsync", target, source, width, _PER_THREAD_STREAM)
    else:
        rows = api().CUDA_MEMCPY2D()
        rows.srcMemoryType = api().CUmemorytype.CU_MEMORYTYPE_UNIFIED
        rows.dstMemoryType = api().CUmemorytype.CU_MEMORYTYPE_HOST
        rows.srcDevice, rows.srcPitch = source, pitch
        rows.dstHost, rows.dstPitch = target, width
        rows.WidthInBytes, rows.Height = width, height
        call("cuMemcpy2DAsync", rows, _PER_THREAD_STREAM)
    call("cuStreamSynchronize", _PER_THREAD_STREAM)
