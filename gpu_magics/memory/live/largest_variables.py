"""The largest variables, from a search that is quick enough to follow every cell."""

from collections.abc import Sequence
from typing import NamedTuple

from gpu_magics.display.units import counted
from gpu_magics.host import notebook
from gpu_magics.memory.report.holdings import Group, find_holdings, groups_of
from gpu_magics.variables.search import collector_paused

MOST_VARIABLES = 6
SEARCH_SECONDS = 0.05


class Variable(NamedTuple):
    name: str
    bytes: int
    detail: str


class Variables(NamedTuple):
    largest: tuple[Variable, ...] = ()
    complete: bool = True


def largest_variables(devices: Sequence[int | None]) -> Variables:
    with collector_paused():
        holdings, complete = find_holdings(None, notebook.current().hidden_roots(), devices, SEARCH_SECONDS)
        groups = groups_of(holdings)[:MOST_VARIABLES]
    return Variables(tuple(_variable(each, len(devices) > 1) for each in groups), complete)


def _variable(group: Group, several_devices: bool) -> Variable:
    first, count = group.members[0], len(group.members)
    details = (
        group.root.hidden and "hidden",
        several_devices and f"GPU {group.device}",
        f"{first.dtype} {first.shape}" if count == 1 else counted(count, "array"),
    )
    name = first.name if count == 1 else group.root.name
    return Variable(name, group.bytes, ", ".join(detail for detail in details if detail))
