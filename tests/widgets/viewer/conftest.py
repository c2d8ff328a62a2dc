from tests.arrays.conftest import compiled, place, stand_in

__all__ = ["compiled", "place", "stand_in"]
