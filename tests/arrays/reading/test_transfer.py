"""Copies to the host have the same bits as NumPy's, for every layout."""

import tracemalloc

import numpy as np
import pytest

from gpu_magics import to_frame, to_numpy
from gpu_magics.arrays.reading import transfer
from gpu_magics.cuda.driver import copies
from tests.arrays.samples import NUMBERS, OTHERS, PACKED, ByDLPack, random_bits, same_bits, views

MIB = 2**20


@pytest.mark.parametrize("dtype", NUMBERS + OTHERS, ids=str)
def test_every_layout_gives_the_same_bits(place, dtype):
    for view in views(dtype, 25):
        copy = to_numpy(place(view))
        assert same_bits(copy, view), (view.shape, view.strides)
        assert copy.flags.writeable
        assert not np.may_share_memory(copy, view)


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16", PACKED], ids=str)
def test_every_layout_is_right_when_it_takes_many_copies(place, dtype, monkeypatch):
    to_numpy(place(np.zeros(32 * MIB, "u1")))  # makes the staging buffers at their true size
    monkeypatch.setattr(transfer, "STAGING_BYTES", 1000)
    monkeypatch.setattr(transfer, "_THREADED_BYTES", 4000)
    for view in views(dtype, 30):
        assert same_bits(to_numpy(place(view)), view), (view.shape, view.strides)


def test_a_large_array_is_copied_whole_by_the_threads(place):
    array = random_bits(np.random.default_rng(0), "u4", (3001, 4003))
    for view in array, array.T, array[::-1, 5:-5], array[:, ::2]:
        assert same_bits(to_numpy(place(view)), view)


def test_no_second_host_copy_is_made(place):
    x = place(np.ones((4096, 4096), "f4"))
    to_frame(x)
    tracemalloc.start()
    frame = to_frame(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frame.shape == (4096, 4096)
    assert 64 * MIB <= peak < 66 * MIB


def test_a_column_of_a_wide_array_is_all_that_is_copied(stand_in):
    to_numpy(stand_in(np.zeros((1000, 1000), "f4")[:, 7]))
    assert stand_in.reads == [4000]


def test_an_error_in_one_copy_ends_the_download(stand_in, monkeypatch):
    def fail(*arguments):
        raise OSError("the copy failed")

    x = stand_in(np.zeros(40 * MIB, "u1"))
    with monkeypatch.context() as patch:
        patch.setattr(copies, "copy_rows", fail)
        with pytest.raises(OSError, match="the copy failed"):
            to_numpy(x)
    assert not to_numpy(x).any()


@pytest.mark.parametrize("dtype", NUMBERS)
def test_dlpack_on_the_host(dtype):
    for view in views(dtype, 10):
        if view.flags.writeable:  # NumPy 2.0 shares no other
            copy = to_numpy(ByDLPack(view))
            assert same_bits(copy, view)
            assert not np.may_share_memory(copy, view)


@pytest.mark.parametrize(
    ("change", "words"), [({"mask": True}, "has a mask"), ({"typestr": "|V2", "descr": []}, "bfloat16")]
)
def test_an_interface_that_hides_the_values_is_refused(stand_in, change, words):
    x = stand_in(np.ones(4, "f2"))
    x.__cuda_array_interface__.update(change)
    with pytest.raises(TypeError, match=words):
        to_numpy(x)


def test_a_contiguous_array_is_copied_straight_into_the_result(stand_in, monkeypatch):
    targets = []
    monkeypatch.setattr(copies, "copy_rows", lambda target, *source: targets.append(target))
    start = to_numpy(stand_in(np.zeros(6 * MIB, "u1"))).ctypes.data
    assert targets == [start, start + transfer.STAGING_BYTES]


@pytest.mark.parametrize("size", [1, 10**6])
def test_every_read_waits_first_and_is_refused_during_a_capture(stand_in, monkeypatch, size):
    monkeypatch.setattr(transfer, "wait_for_gpu", lambda: False)
    with pytest.raises(RuntimeError, match="during a CUDA graph capture"):
        to_numpy(stand_in(np.zeros(size)))
    assert stand_in.reads == []


def test_a_card_too_full_for_another_stream_is_still_read(stand_in, machine):
    copy = machine.driver.cuMemcpyAsync
    out_of_memory, legacy_stream = (2,), 1
    machine.driver.cuMemcpyAsync = lambda *given: (
        copy(*given) if given[-1] == legacy_stream else out_of_memory
    )
    values = np.arange(2**23, dtype="f4")
    np.testing.assert_array_equal(to_numpy(stand_in(values)), values)
