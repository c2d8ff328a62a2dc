"""`to_numpy` and `to_frame` against NumPy, wherever the array lies."""

import dataclasses
import tracemalloc
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import gpu_magics
from gpu_magics import describe, to_frame, to_numpy
from gpu_magics.arrays.reading import transfer
from gpu_magics.cuda.driver import copies
from gpu_magics.host import host_memory
from tests.arrays.samples import NESTED, NUMBERS, OTHERS, PACKED, ByDLPack, random_bits, same_bits, views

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


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", [*NUMBERS, ">f4", ">i8"])
def test_a_frame_holds_the_values_in_c_order(place, dtype):
    for view in views(dtype, 8):
        frame = to_frame(place(view))
        expected = view.astype("f4" if dtype == "f2" else view.dtype.newbyteorder("="))
        width = view.shape[-1] if view.ndim > 1 else 1
        assert frame.shape == (np.prod(view.shape[:-1] if view.ndim > 1 else view.shape), width)
        assert not view.size or same_bits(frame.to_numpy(), expected.reshape(-1, width))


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


def test_the_shapes_of_frames(place):
    values = np.arange(24.0)
    assert to_frame(place(values[5, ...])).to_dict("list") == {"value": [5]}
    assert to_frame(place(values)).to_dict("list") == {"value": list(values)}
    pd.testing.assert_frame_equal(to_frame(place(values.reshape(4, 6))), pd.DataFrame(values.reshape(4, 6)))
    cube = to_frame(place(values.reshape(2, 3, 4)), columns=list("wxyz"))
    assert cube.index.names == ["axis_0", "axis_1"]
    assert cube.loc[(1, 2), "y"] == 22
    assert cube.groupby(level=0).sum().sum(axis=1).tolist() == [66, 210]


def test_frames_share_no_labels():
    first = to_frame(np.ones(3))
    first.columns.name = first.index.name = "mine"
    second = to_frame(np.ones(3))
    assert (second.columns.name, second.index.name) == (None, None)


def test_records_keep_an_exact_id_and_group(place):
    records = np.array([(2**53 + 1, 1.5), (7, 1.5), (7, 2.5)], [("id", "i8"), ("weight", ">f4")])
    frame = to_frame(place(records))
    assert frame.dtypes.to_dict() == {"id": np.dtype("=i8"), "weight": np.dtype("=f4")}
    assert frame.groupby("id").weight.sum().to_dict() == {7: 4.0, 2**53 + 1: 1.5}
    assert frame.groupby("weight").id.max().to_dict() == {1.5: 2**53 + 1, 2.5: 7}


def test_nested_fields_become_columns(place):
    records = np.array([((1, 2), (3, 4)), ((5, 6), (7, 8))], NESTED)
    expected = {"pos.x": [1, 5], "pos.y": [2, 6], "v[0]": [3, 7], "v[1]": [4, 8]}
    assert to_frame(place(records)).to_dict("list") == expected


def test_dicts_dataclasses_and_named_tuples_have_a_column_for_each_member(place):
    @dataclasses.dataclass
    class State:
        mass: object
        pos: object
        step: int

    class Pair(NamedTuple):
        state: State
        names: list

    state = State(place(np.array([1.5, 2.5], "f2")), place(np.array([[1, 2], [3, 4]])), 9)
    expected = {"mass": [1.5, 2.5], "pos[0]": [1, 3], "pos[1]": [2, 4], "step": [9, 9]}
    assert to_frame(state).to_dict("list") == to_frame(vars(state)).to_dict("list") == expected
    assert list(to_frame(Pair(state, ["a", "b"]))) == [*(f"state.{name}" for name in expected), "names"]
    records = to_numpy(state)
    assert records.dtype.names == ("mass", "pos", "step")
    assert records["pos"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("read", [to_numpy, describe, gpu_magics.view])
def test_columns_of_one_name_are_never_merged(read):
    with pytest.raises(ValueError, match="two columns would be called 'a'"):
        read(pd.DataFrame([[1, 0.5]], columns=["a", "a"]))


def test_frames_and_series_are_copied():
    frame = pd.DataFrame({"id": [2**53 + 1, 2], "x": [0.5, 1.5]}, index=["a", "b"])
    copy = to_frame(frame)
    pd.testing.assert_frame_equal(copy, frame)
    assert to_numpy(frame)["id"][0] == 2**53 + 1
    assert to_numpy(frame.x).tolist() == [0.5, 1.5]
    to_numpy(frame.x)[0] = copy.iloc[0, 1] = 9
    assert frame.x["a"] == 0.5


@pytest.mark.parametrize("dtype", NUMBERS)
def test_dlpack_on_the_host(dtype):
    for view in views(dtype, 10):
        if view.flags.writeable:  # NumPy 2.0 shares no other
            copy = to_numpy(ByDLPack(view))
            assert same_bits(copy, view)
            assert not np.may_share_memory(copy, view)


def holding_itself():
    held = {}
    held["again"] = held
    return held


@pytest.mark.parametrize(
    ("x", "error", "words"),
    [
        ("text", TypeError, "of type str, not an array"),
        (None, TypeError, "of type NoneType"),
        (np.ndarray, TypeError, "the class ndarray"),
        ([np.ones(2), np.ones(2)], TypeError, "stack it"),
        ({"a": np.ones(2), "b": np.ones(3)}, ValueError, r"'a' has shape \(2,\) and 'b' has \(3,\)"),
        ({"a": np.ones(2), "b": print}, TypeError, "member 'b'"),
        ({"a.b": np.ones(2), "a": {"b": np.ones(2)}}, ValueError, "two columns"),
        (holding_itself(), ValueError, "hold itself"),
        (np.ma.array([1, 2], mask=[0, 1]), ValueError, "masked"),
        (np.zeros(2, "M8[ps]"), TypeError, "cannot hold"),
        (np.zeros(2, "m8[10s]"), TypeError, "cannot hold"),
        (np.broadcast_to(np.float32(1), (2**25, 2**25)), MemoryError, "needs 4.00 PiB and the host has"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_converted_is_refused_in_one_line(x, error, words):
    with pytest.raises(error, match=words) as refusal:
        to_frame(x)
    assert "\n" not in str(refusal.value)


def test_a_refusal_comes_before_any_copy(stand_in):
    with pytest.raises(ValueError, match=r"2 names for 3 columns"):
        to_frame(stand_in(np.ones((2, 3))), columns=["a", "b"])
    with pytest.raises(MemoryError, match="a host copy needs"):
        to_frame({"a": stand_in(np.ones(())), "b": stand_in(np.broadcast_to(1.0, 2**45))})
    with pytest.raises(ValueError, match="the limit is 20,000"):
        to_frame({"a": stand_in(np.ones(1)), "b": stand_in(np.broadcast_to(1.0, (1, 4, 2**45)))})
    assert stand_in.reads == []


@pytest.mark.parametrize(
    ("change", "words"), [({"mask": True}, "has a mask"), ({"typestr": "|V2", "descr": []}, "bfloat16")]
)
def test_an_interface_that_hides_the_values_is_refused(stand_in, change, words):
    x = stand_in(np.ones(4, "f2"))
    x.__cuda_array_interface__.update(change)
    with pytest.raises(TypeError, match=words):
        to_numpy(x)


def test_a_container_s_limit_counts(tmp_path, monkeypatch):
    files = {"memory.max": 100 * MIB, "memory.current": 90 * MIB, "memory.stat": f"inactive_file {20 * MIB}"}
    for name, content in files.items():
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(host_memory, "_CGROUP", tmp_path)
    with pytest.raises(MemoryError, match=r"needs 40\.0 MiB and the host has 30\.0 MiB free"):
        to_numpy(np.zeros(40 * MIB, "u1"))
    (tmp_path / "memory.max").write_text("max\n")
    assert to_numpy(np.zeros(40 * MIB, "u1")).size == 40 * MIB
