"""CUPTI's activity records as bytes. The offsets come from cupti_activity.h, not from the product."""

import ctypes
import struct
from functools import cache

COPY, MEMSET, SERIAL_KERNEL, DRIVER_CALL, RUNTIME_CALL, KERNEL = 1, 2, 3, 4, 5, 10
PEER_COPY, INTERNAL_LAUNCH = 22, 48
KINDS = {COPY, MEMSET, SERIAL_KERNEL, DRIVER_CALL, RUNTIME_CALL, KERNEL, PEER_COPY, INTERNAL_LAUNCH}
KIND_OF_WORK = {"kernel": KERNEL, "memset": MEMSET}
SIZES = {KERNEL: 208, MEMSET: 88, DRIVER_CALL: 40, RUNTIME_CALL: 40}


def _record(kind, *fields):
    """Each field is its offset, its format and its values."""
    record = bytearray(SIZES[kind])
    for offset, layout, *values in [(0, "I", kind), *fields]:
        struct.pack_into(f"={layout}", record, offset, *values)
    return bytes(record)


@cache  # CUPTI keeps a name for as long as the process lives
def _mangled(name):
    return ctypes.create_string_buffer(f"_Z{len(name)}{name}i".encode())


def of_call(kind, callback, start, end, thread, correlation, status):
    return _record(
        kind, (4, "I", callback), (8, "2Q", start, end), (28, "3I", thread % 2**32, correlation, status)
    )


def of_work(work):
    """Work that has not finished has zero for its times."""
    span = (16, "2Q", *((work.start, work.end) if work.finished else (0, 0)))
    device = work.stream.device.number
    stream = list(work.stream.device.streams).index(work.stream.handle)  # CUPTI has numbers of its own
    if work.kind == "memset":
        return _record(
            MEMSET, (8, "Q", work.bytes), span, (32, "I", device), (40, "2I", stream, work.correlation)
        )
    return _record(
        KERNEL,
        (6, "H", 32),  # registers
        span,
        (40, "I", device),
        (48, "I", stream),
        (52, "6i", *work.grid, *work.block),
        (92, "I", work.correlation),
        (104, "Q", ctypes.addressof(_mangled(work.name))),
    )
