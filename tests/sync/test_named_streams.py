"""The search for streams that may be capturing, with a stand-in for CuPy's class."""

import sys
from types import SimpleNamespace

import pytest

from gpu_magics.sync.named_streams import named_streams


@pytest.fixture
def stream(monkeypatch):
    class Stream:
        def __init__(self, ptr):
            self.ptr = ptr

    monkeypatch.setitem(sys.modules, "cupy.cuda.stream", SimpleNamespace(Stream=Stream))
    return Stream


def test_a_stream_is_seen_from_when_it_is_made_until_it_is_freed(stream, monkeypatch):
    assert named_streams() == set()
    held = {"copies": stream(1)}
    monkeypatch.setattr(sys.modules["__main__"], "held", held, raising=False)
    assert named_streams() == {1}
    held["copies"] = stream(2)
    assert named_streams() == {2}
    held.clear()
    assert named_streams() == set()
