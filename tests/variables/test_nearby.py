import sys

from gpu_magics.variables.nearby import nearby_instances


class Stream:
    def __init__(self, ptr):
        self.ptr = ptr


def handles():
    return {stream.ptr for stream in nearby_instances(Stream)}


def test_an_instance_is_seen_from_when_it_is_made_until_it_is_freed(monkeypatch):
    assert handles() == set()
    held = {"copies": Stream(1)}
    monkeypatch.setattr(sys.modules["__main__"], "held", held, raising=False)
    assert handles() == {1}
    held["copies"] = Stream(2)
    assert handles() == {2}
    held.clear()
    assert handles() == set()
