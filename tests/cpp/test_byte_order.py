import struct

import numpy as np
import pytest

from gpu_magics import compat
from gpu_magics.cpp.byte_order import swapped_order


def test_swap_endian_on_the_host():
    import torch

    assert compat.is_little_endian() == (struct.pack("=h", 1) == b"\1\0")
    assert compat.swap_endian(np.uint32(0x01020304)) == 0x04030201
    assert compat.swap_endian(np.complex64([1 + 2j])).tobytes() == struct.pack(">ff", 1, 2)
    assert compat.swap_endian(torch.tensor([1], dtype=torch.int16)).tolist() == [256]
    with pytest.raises(TypeError, match="no fixed width"):
        compat.swap_endian(1)
    with pytest.raises(TypeError, match=r"NumPy has no torch\.bfloat16"):
        compat.swap_endian(torch.ones(1, dtype=torch.bfloat16))


def test_the_order_of_bytes_that_a_device_is_given():
    assert swapped_order(np.dtype("c8")).tolist() == [3, 2, 1, 0, 7, 6, 5, 4]
    wide = np.dtype([("flag", "u1"), ("pairs", "i2", 200)], align=True)
    assert swapped_order(wide).tolist() == [0, 1, *(byte ^ 1 for byte in range(2, 402))]
