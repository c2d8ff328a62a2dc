"""Seeing every graph capture begin and end, on whichever stream and from whichever library."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, Structure, c_char_p, c_int, c_size_t
from functools import cache

from gpu_magics.cuda.cupti import binding
from gpu_magics.cuda.cupti.trace import Trace

_CAPTURE_CALL = re.compile(r"cu(?:da)?Stream(Begin|End)Capture(?:ToGraph)?")


class _CallbackData(Structure):
    """The start of CUpti_CallbackData. Each capture call's first parameter is its stream."""

    _fields_ = (
        ("exiting", c_int),
        ("function", c_char_p),
        ("parameters", POINTER(c_size_t)),
        ("result", POINTER(c_int)),
    )


@cache
def _begins() -> dict[int, bool]:
    matches = {key: _CAPTURE_CALL.fullmatch(name) for key, name in binding.functions().items()}
    return {key: match[1] == "Begin" for key, match in matches.items() if match}


@contextmanager
def open_captures(trace: Trace) -> Iterator[set[int]]:
    """A set that always holds the streams whose capture began inside the block and has not ended."""
    streams: set[int] = set()

    def on_call(domain: int, callback: int, address: int) -> None:
        begins = _begins().get(domain << 16 | callback)
        if begins is None or not (call := _CallbackData.from_address(address)).exiting:
            return
        if not begins:
            streams.discard(call.parameters[0])
        elif not call.result[0]:
            streams.add(call.parameters[0])

    trace.attachment.listeners.append(on_call)
    try:
        for key in _begins():
            binding.call("cuptiEnableCallback", 1, trace.attachment.subscriber, key >> 16, key & 0xFFFF)
        yield streams
    finally:
        trace.attachment.listeners.remove(on_call)
