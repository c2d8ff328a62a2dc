"""Collects vectors from a loop, or from inside a C++ library."""

import ctypes
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from numpy.typing import NDArray

from gpu_magics.arrays.frames.convert import to_numpy
from gpu_magics.cpp.record_callback import attached
from gpu_magics.display import units
from gpu_magics.display.blocks import Block, Displayable, Headline, Note
from gpu_magics.display.dataframes import DataFrame
from gpu_magics.display.table import Column, Table
from gpu_magics.errors import BadType

_SHOWN = 10


class Recorder(Displayable):
    """Keeps a host copy of each array that it is given, and shows them as the columns of one frame."""

    def __init__(self) -> None:
        self._records: list[tuple[Hashable, NDArray[Any]]] = []

    def add(self, x: Any, label: Hashable = None) -> None:
        """Wait for the work that produces `x`, and keep its values as they are then."""
        if not isinstance(label, Hashable):
            raise BadType(f"a label is text or a number, not {type(label).__name__}")
        self._keep(to_numpy(x), label)

    @contextmanager
    def attach(self, cdll: ctypes.CDLL, *, types: Mapping[str, Any] | None = None) -> Iterator[Self]:
        """Inside this `with` block, each `GPU_MAGICS_RECORD` of the library adds a record, from any thread.

        `types` gives the library's own element types: `{"Particle": a ctypes.Structure}`. A record that
        cannot be read does not stop the C++ code: the others are kept, and the block raises when it ends.
        """
        with attached(cdll, types or {}, self._keep):
            yield self

    def to_frame(self) -> DataFrame:
        """Return a column for each record, flattened in C order. Short columns end in <NA>.

        A column is named by its label, or else by its number. A repeated label is numbered: `u[0]`, `u[1]`.
        """
        from gpu_magics.arrays.frames.host_frames import side_by_side

        return side_by_side(self._named())

    def __len__(self) -> int:
        return len(self._records)

    def _keep(self, values: NDArray[Any], label: Hashable) -> None:
        self._records.append((label, values))

    def _named(self) -> list[tuple[Hashable, NDArray[Any]]]:
        records = list(self._records)
        uses = Counter(label for label, _ in records)
        seen: Counter[Hashable] = Counter()
        named = []
        for number, (label, values) in enumerate(records):
            name = number if label is None else label if uses[label] == 1 else f"{label}[{seen[label]}]"
            seen[label] += 1
            named.append((name, values))
        return named

    def _blocks(self) -> Iterator[Block]:
        named = self._named()
        if not named:
            yield Headline(
                "Nothing recorded.", "Call `.add(x)`, or run C++ code inside `with .attach(library):`."
            )
            return
        size = units.size(sum(values.nbytes for _, values in named))
        yield Headline(
            f"{units.counted(len(named), 'record')}, {size}.", "`.to_frame()` gives a column for each."
        )
        yield Table(
            [Column("column", "code"), Column("values", "number"), Column("dtype")],
            [[str(name), f"{values.size:,}", str(values.dtype)] for name, values in named[:_SHOWN]],
        )
        if len(named) > _SHOWN:
            yield Note(f"and {len(named) - _SHOWN:,} more")
