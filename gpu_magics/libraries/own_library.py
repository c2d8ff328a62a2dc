"""Our own array types, which each wrap an array of another library."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gpu_magics.libraries import library_of
from gpu_magics.libraries.base import ArrayFacts, DeviceBuffer, Library

if TYPE_CHECKING:
    from numpy.typing import NDArray


class OwnArray:
    """Counts, converts and is named in reports as the array in `_array`."""

    _array: Any


def _inner(array: OwnArray) -> Library:
    library = library_of(type(array._array))
    assert library is not None
    return library


class Own(Library):
    name = "gpu_magics"

    def array_types(self) -> tuple[type, ...]:
        return (OwnArray,)

    def facts(self, array: OwnArray) -> ArrayFacts:
        return _inner(array).facts(array._array)

    def device_buffer(self, array: OwnArray) -> DeviceBuffer | None:
        return _inner(array).device_buffer(array._array)

    def host_copy(self, array: OwnArray) -> NDArray[Any]:
        return _inner(array).host_copy(array._array)


LIBRARY = Own()
