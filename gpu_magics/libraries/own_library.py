"""Our own array types: `DeviceVec`, and the views of memory that C++ owns."""

from gpu_magics.libraries.base import ArrayFacts, DeviceBuffer, Library


class OwnArray:
    """These types are in cpp/, which this layer may not import, so they describe themselves."""

    def _facts(self) -> ArrayFacts:
        raise NotImplementedError

    def _buffer(self) -> DeviceBuffer:
        raise NotImplementedError


class Own(Library):
    name = "gpu_magics"

    def array_types(self) -> tuple[type, ...]:
        return (OwnArray,)

    def facts(self, array: OwnArray) -> ArrayFacts:
        return array._facts()

    def device_buffer(self, array: OwnArray) -> DeviceBuffer:
        return array._buffer()
