"""The one interface to an array library. A library overrides what it has; the defaults say "none"."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gpu_magics.cuda.driver.contexts import Context

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from numpy.typing import NDArray


class Allocation(NamedTuple):
    """A block from an allocator. Every view of it gives the same device and address."""

    device: int | None  # CUDA's ordinal; None is the host
    address: int
    bytes: int  # the whole block, as its allocator counts it
    pool: str = ""  # the name of the Pool that counts it, if one does


class ArrayFacts(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    allocations: tuple[Allocation, ...]  # several when sparse or sharded; none when empty or deleted
    holds_graph: bool = False  # an autograd graph, and with it the tensors saved for backward


class Pool(NamedTuple):
    """An allocator's share of one device."""

    device: int
    name: str  # "CuPy", "CuPy async", "PyTorch"
    in_use: int
    cached: int
    plans: int = 0  # the part of `in_use` that is work areas of cached FFT plans
    preallocation_setting: str = ""  # set when `cached` was taken up front: what turns that off
    releasable: bool = True  # whether `release_caches` can give `cached` back
    split_known: bool = True  # otherwise only the sum is known, and `in_use` holds it
    padding: int = 0  # the part of `in_use` that blocks have beyond the sizes that `facts` gives

    @property
    def taken(self) -> int:
        """From the driver."""
        return self.in_use + self.cached


class Level(NamedTuple):
    """A library's bytes in use on one device, now and at their highest since the last reading."""

    in_use: int
    peak: int
    exact: bool  # otherwise the true peak may have been higher


class PeakMeter:
    """Follows one library's bytes in use between readings. Meters nest."""

    def read(self) -> dict[int, Level]:
        """By device. Starts the next interval."""
        raise NotImplementedError

    def close(self) -> None:
        """Remove whatever the meter installed."""


class DeviceBuffer(NamedTuple):
    """Where an array's elements lie in device memory. Valid while `owner` is alive."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes; may be zero or negative
    dtype: np.dtype[Any]  # as stored: unsigned integers where `values` is set
    device: int
    owner: object
    values: NDArray[Any] | None = None  # for types that NumPy lacks: the exact value of each bit pattern


class Library:
    """Is asked only once the user has imported it. Never starts CUDA, and runs no code of the user's."""

    name: str

    # Arrays

    def array_types(self) -> tuple[type, ...]:
        return ()

    def facts(self, array: Any) -> ArrayFacts:
        raise NotImplementedError

    def container_types(self) -> tuple[type, ...]:
        """Types that `members` knows better than a search of their attributes would."""
        return ()

    def members(self, container: Any) -> Iterable[tuple[str, object]]:
        """What it holds, each with the suffix that reaches it: (".grad", ...), ("[0]", ...)."""
        return ()

    def graph(self, array: Any) -> Iterable[tuple[str, object]]:
        """The member that is its autograd graph, where `facts` says that it holds one."""
        return ()

    # Pools

    def pools(self, contexts: Sequence[Context]) -> list[Pool]:
        """Its pools in these active contexts, with any that `facts` or `members` has come across."""
        return []

    def release_caches(self, contexts: Sequence[Context]) -> None:
        """Give cached plans, then cached blocks, back to the driver. This may sync: pass the gate first."""

    def peak_meter(self, *, may_reset: bool) -> PeakMeter | None:
        """`may_reset` allows resetting the library's own peak counter, which the user can see."""
        return None

    def is_out_of_memory(self, error: BaseException) -> bool:
        return False

    # Waiting

    def current_streams(self, context: Context) -> Iterable[int]:
        """The streams on which this thread would launch in `context`, which is current."""
        return ()

    def wait_for_dispatch(self) -> bool:
        """Wait for work that it has accepted but may not have handed to CUDA. Return whether it had any."""
        return False

    def wait_unaided(self, array: Any) -> bool:
        """Without the CUDA extra: wait for the array's device. During a capture, return False instead."""
        return True

    # Copying

    def device_buffer(self, array: Any) -> DeviceBuffer | None:
        """None unless the array is one strided block on one CUDA device. Does not wait for its streams."""
        return None

    def host_copy(self, array: Any) -> NDArray[Any]:
        """An independent, exact copy by the library's own means. Types that NumPy lacks are widened."""
        raise NotImplementedError

    def is_table(self, array: Any) -> bool:
        """Whether it is a sparse array or a data frame, which `table` copies in place of `host_copy`."""
        return False

    def table(self, array: Any) -> pd.DataFrame | Mapping[str, NDArray[Any]]:
        raise NotImplementedError
