"""Records as named columns: the members of a dict or dataclass, and the fields of a structured dtype."""

import dataclasses
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import product
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpu_magics.arrays.reading.dense import Dense, LibraryDense, as_dense, not_an_array
from gpu_magics.errors import BadValue, Refusal

Array = TypeVar("Array", Dense, NDArray[Any])
Value = TypeVar("Value")

MAX_DEPTH = 16  # of dicts within dicts
MAX_COLUMNS = 20_000  # that one member's further axes may become


def members(x: Any) -> Mapping[Any, object] | None:
    """What a dict, a dataclass or a named tuple holds; None for anything else."""
    if isinstance(x, Mapping):
        return x
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return {field.name: getattr(x, field.name) for field in dataclasses.fields(x)}
    return x._asdict() if isinstance(x, tuple) and hasattr(x, "_asdict") else None


def leaves(held: Mapping[Any, object]) -> dict[Hashable, object]:
    """Members of members are named "outer.inner"."""

    def walk(inner: Mapping[Any, object], prefix: str, depth: int) -> Iterator[tuple[Hashable, object]]:
        if depth > MAX_DEPTH:
            raise BadValue(f"dicts and dataclasses nest {MAX_DEPTH} deep at most; does this one hold itself?")
        for key, value in inner.items():
            name = f"{prefix}{key}" if prefix else key
            deeper = members(value)
            yield from [(name, value)] if deeper is None else walk(deeper, f"{name}.", depth + 1)

    return distinct(walk(held, "", 1))


def member_arrays(held: Mapping[Any, object]) -> dict[Hashable, Dense]:
    """A plain number or string counts as an array of no axes."""
    arrays: dict[Hashable, Dense] = {}
    for name, value in leaves(held).items():
        try:
            plain = value is None or isinstance(value, (int, float, complex, str))
            arrays[name] = LibraryDense(np.array(value)) if plain else as_dense(with_lists(value))
        except Refusal as refusal:
            raise type(refusal)(f"member {name!r}: {refusal}") from None
    return arrays


def record_arrays(
    x: object, found: Dense | Mapping[Any, object] | None
) -> tuple[dict[Hashable, Dense], tuple[int, ...]]:
    """The members of `x`, which `dense.read` gave as `found`, and the axes that they share."""
    if isinstance(found, Dense):
        return {"": found}, found.shape
    held = members(x) if found is None else found
    if held is None:
        raise not_an_array(x)
    arrays = member_arrays(held)
    return arrays, row_shape(arrays)


def with_lists(x: object) -> object:
    """A list of plain values as an array; anything else as it is."""
    if not isinstance(x, (list, tuple, range)):
        return x
    try:
        return np.array(x)
    except (TypeError, ValueError, RuntimeError):  # ragged, or it holds device arrays
        raise not_an_array(x) from None


def row_shape(arrays: Mapping[Hashable, Dense]) -> tuple[int, ...]:
    """The axes that the members share. A member's further axes become columns."""
    shaped = {name: array.shape for name, array in arrays.items() if array.shape}
    if not shaped:
        return () if arrays else (0,)
    first = min(shaped, key=lambda name: len(shaped[name]))
    for name, shape in shaped.items():
        if shape[: len(shaped[first])] != shaped[first]:
            raise BadValue(
                f"the members do not line up: {first!r} has shape {shaped[first]} and {name!r} has {shape}"
            )
    return shaped[first]


def flat_columns(arrays: Mapping[Hashable, Array], ndim: int) -> dict[Hashable, Array]:
    """Views with `ndim` axes at most and no fields, named like "pos.x" and "v[0]". "" names no parent."""

    def split(name: Hashable, array: Array) -> Iterator[tuple[Hashable, Array]]:
        if further := array.shape[ndim:]:
            if prod(further) > MAX_COLUMNS:
                raise BadValue(
                    f"{name!r} would become {prod(further):,} columns, and the limit is {MAX_COLUMNS:,}; "
                    "pass it on its own"
                )
            for index in product(*map(range, further)):
                label = f"{name}[{','.join(map(str, index))}]"
                yield from split(label, _pick(array, (slice(None),) * ndim + index))
        elif array.dtype.names:
            for field in array.dtype.names:
                yield from split(field if name == "" else f"{name}.{field}", array[field])
        else:
            yield name, array

    return distinct(column for name, array in arrays.items() for column in split(name, array))


def _pick(array: Array, key: tuple[int | slice, ...]) -> Array:
    return array[key] if isinstance(array, Dense) else array[(*key, ...)]


def distinct(pairs: Iterable[tuple[Hashable, Value]]) -> dict[Hashable, Value]:
    named: dict[Hashable, Value] = {}
    for name, value in pairs:
        if name in named:
            raise BadValue(f"two columns would be called {name!r}; rename one")
        named[name] = value
    return named
