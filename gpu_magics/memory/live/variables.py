"""The largest variables, found quickly enough to look after every cell."""

from typing import NamedTuple

from gpu_magics.display.units import counted
from gpu_magics.memory.holdings import Group, groups_of
from gpu_magics.memory.report import hidden_roots, take_report

MOST_VARIABLES = 6
SEARCH_SECONDS = 0.05


class Variable(NamedTuple):
    name: str
    bytes: int
    detail: str


class Variables(NamedTuple):
    largest: tuple[Variable, ...] = ()
    complete: bool = True


def largest_variables(device: int | None) -> Variables:
    report = take_report("", device, None, hidden_roots(), SEARCH_SECONDS)
    groups = groups_of(report.holdings)[:MOST_VARIABLES]
    return Variables(tuple(_variable(each, len(report.ledgers) > 1) for each in groups), report.complete)


def _variable(group: Group, several_devices: bool) -> Variable:
    first, count = group.members[0], len(group.members)
    details = (
        group.root.hidden and "hidden",
        several_devices and f"GPU {group.device}",
        f"{first.dtype} {first.shape}" if count == 1 else counted(count, "array"),
    )
    name = first.name if count == 1 else group.root.name
    return Variable(name, group.bytes, ", ".join(detail for detail in details if detail))
