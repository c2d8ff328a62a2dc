"""The results that were given a name: for baselines, and for `timings()`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from gpu_magics.errors import BadValue
from gpu_magics.timing.uncertainty import Estimate

if TYPE_CHECKING:
    import pandas as pd

    from gpu_magics.timing.result import Result

FIGURES = ("busy", "elapsed", "host", "wall", "noise", "runs", "bandwidth", "flop_rate", "speedup")


class Entry(NamedTuple):
    """The figures alone, so that a name does not keep a million events alive."""

    name: str
    params: Mapping[str, object]
    figures: Mapping[str, float | None]
    estimates: Mapping[str, Estimate]


_entries: dict[tuple[str, frozenset[tuple[str, object]]], Entry] = {}


def entry_of(result: Result) -> Entry:
    figures = {column: getattr(result, column, 1 if column == "runs" else None) for column in FIGURES}
    return Entry(result.name, dict(result.params), figures, result._estimates())


def remember(result: Result) -> None:
    _entries[result.name, frozenset(result.params.items())] = entry_of(result)


def find(name: str, params: Mapping[str, object]) -> Entry:
    """The result of this name with the same params, or else the only one that does not contradict them."""
    if exact := _entries.get((name, frozenset(params.items()))):
        return exact
    named = [entry for entry in _entries.values() if entry.name == name]
    if not named:
        known = ", ".join(dict.fromkeys(repr(entry.name) for entry in _entries.values()))
        hint = (
            f"the names so far are {known}" if known else f"time the baseline first, with the name {name!r}"
        )
        raise BadValue(f"no result is named {name!r}; {hint}")
    fitting = [e for e in named if all(params.get(key, value) == value for key, value in e.params.items())]
    if len(fitting) != 1:
        choices = ", ".join(str(dict(entry.params)) for entry in named[:4])
        raise BadValue(f"{name!r} has no one result for params {dict(params)}; it has {choices}")
    return fitting[0]


def timings(*, clear: bool = False) -> pd.DataFrame:
    """The named results: a row for each name and params, and a column for each param.

    A rerun replaces its row. Times are seconds and rates are per second; what was not measured is <NA>.
    `clear=True` forgets the results after returning them.
    """
    import pandas as pd

    entries = list(_entries.values())
    if clear:
        _entries.clear()
    frame = pd.DataFrame([{"name": entry.name, **entry.params} for entry in entries] or {"name": []})
    for param in frame.columns[frame.isna().any()]:  # pandas would make floats of whole numbers with gaps
        given: list[Any] = [entry.params.get(param) for entry in entries]
        if pd.api.types.infer_dtype(given) == "integer":
            frame[param] = pd.array(given, dtype="Int64")
    for column in FIGURES:
        values = [entry.figures[column] for entry in entries]
        frame[column] = pd.array(values, dtype="Int64" if column == "runs" else "Float64")
    return frame
