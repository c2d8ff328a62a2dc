"""What changed between two reports."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from gpu_magics.display.blocks import Block, Displayable, Headline, Note
from gpu_magics.display.dataframes import frame
from gpu_magics.display.table import Column, Table
from gpu_magics.display.units import counted, size
from gpu_magics.memory.ledger import ledger as kinds
from gpu_magics.memory.ledger.ledger import Entry
from gpu_magics.memory.report.holdings import groups_of, unnamed_bytes
from gpu_magics.memory.report.report_blocks import label_of, place_of

if TYPE_CHECKING:
    import pandas as pd

    from gpu_magics.memory.report.memory_report import MemoryReport

_SHOWN = 10


class LedgerChange(NamedTuple):
    device: int | None
    owner: str
    kind: str
    before: int
    after: int


class VariableChange(NamedTuple):
    device: int | None
    name: str
    hidden: bool
    before: int
    after: int
    arrays: int  # how many more it holds
    newcomer: str = ""  # the largest array under a name that it lacked before


@dataclass(frozen=True, repr=False)
class MemoryDifference(Displayable):
    """Only what changed, largest change first, and ours before other processes'."""

    label: str
    earlier_label: str
    ledger_changes: Sequence[LedgerChange]
    variable_changes: Sequence[VariableChange]
    notes: Sequence[str] = ()

    @property
    def delta(self) -> int:
        """The change in this process's bytes in use."""
        return sum(
            row.after - row.before for row in self.ledger_changes if row.kind in (kinds.IN_USE, kinds.POOL)
        )

    @cached_property
    def ledger(self) -> pd.DataFrame:
        rows = [(*row, row.after - row.before) for row in self.ledger_changes]
        figures = dict.fromkeys(("before", "after", "change"), "int64")
        return frame(rows, device="Int64", owner="object", kind="object", **figures)

    @cached_property
    def variables(self) -> pd.DataFrame:
        rows = [(*row[:5], row.after - row.before, row.arrays) for row in self.variable_changes]
        figures = dict.fromkeys(("before", "after", "change", "arrays"), "int64")
        return frame(rows, device="Int64", name="object", hidden="bool", **figures)

    def _blocks(self) -> Iterator[Block]:
        since = f"since {self.earlier_label or 'the last report'}"
        change = f"{size(self.delta, signed=True)} in use" if self.delta else "No change in bytes in use"
        grown = next((row for row in self.variable_changes if row.after > row.before), None)
        most = f"Grown most: {grown.name}, by {size(grown.after - grown.before)}." if grown else ""
        yield Headline(f"{self.label}{': ' * bool(self.label)}{change} {since}.", most)
        several = len({row[0] for row in (*self.ledger_changes, *self.variable_changes)}) > 1
        if self.variable_changes:
            columns = [
                Column("name", "code"),
                Column("change", "number"),
                Column("now", "number"),
                Column("note"),
            ]
            yield Table(columns, [_variable_row(row, several) for row in self.variable_changes[:_SHOWN]])
        if len(self.variable_changes) > _SHOWN:
            yield Note(f"{len(self.variable_changes) - _SHOWN:,} more changed; `.variables` lists them.")
        if self.ledger_changes:
            columns = [Column("ledger"), Column("change", "number"), Column("now", "number")]
            yield Table(columns, [_ledger_row(row, several) for row in self.ledger_changes])
        yield from map(Note, self.notes)


def _variable_row(row: VariableChange, several: bool) -> list[str]:
    arrays = (
        f"{counted(abs(row.arrays), 'array')} {'more' if row.arrays > 0 else 'fewer'}" if row.arrays else ""
    )
    state = "new" if not row.before and row.arrays else "gone" if not row.after and row.arrays else arrays
    example = f"such as {row.newcomer}" if state == arrays and row.arrays > 0 and row.newcomer else ""
    remarks = [place_of(row.device) * several, state, example, "hidden" * row.hidden]
    return [
        row.name,
        size(row.after - row.before, signed=True),
        size(row.after),
        ", ".join(filter(None, remarks)),
    ]


def _ledger_row(row: LedgerChange, several: bool) -> list[str]:
    label = f"{place_of(row.device)}: " * several + label_of(Entry(row.owner, row.kind, row.after))
    return [label, size(row.after - row.before, signed=True), size(row.after)]


def difference(earlier: MemoryReport, later: MemoryReport) -> MemoryDifference:
    shared = {each.device for each in earlier.ledgers} & {each.device for each in later.ledgers}
    before, after = _entries(earlier), _entries(later)
    ledger = [LedgerChange(*key, before[key], after[key]) for key in {**after, **before}]
    (bytes_before, count_before), (bytes_after, count_after) = _variables(earlier), _variables(later)
    known = {each.name for each in earlier.holdings}
    newcomers = {
        (each.device, each.root.name, each.root.hidden): each.name
        for each in reversed(later.holdings)
        if each.name not in known
    }
    variables = [
        VariableChange(
            *key,
            bytes_before[key],
            bytes_after[key],
            count_after[key] - count_before[key],
            newcomers.get(key, ""),
        )
        for key in {**bytes_after, **bytes_before}
    ]
    ledger = [row for row in ledger if row.device in shared and row.before != row.after]
    variables = [row for row in variables if row.device in shared and row.before != row.after]
    not_ours = (kinds.OTHER_PROCESS, kinds.UNATTRIBUTED)
    ledger.sort(key=lambda row: (row.kind in not_ours, -abs(row.after - row.before)))
    variables.sort(key=lambda row: -abs(row.after - row.before))
    notes = [note for each in later.ledgers if each.device is None for note in each.notes]
    if missing := [each.device for each in later.ledgers if each.device not in shared]:
        notes.append(f"The earlier report did not cover {', '.join(map(place_of, missing))}.")
    if not (earlier.complete and later.complete):
        notes.append("A search for names was cut short, so some of the variables' changes may be false.")
    return MemoryDifference(later.label, earlier.label, ledger, variables, notes)


def _entries(report: MemoryReport) -> Counter[tuple[int | None, str, str]]:
    """Other processes share a row: they come and go, and would crowd out ours."""
    entries: Counter[tuple[int | None, str, str]] = Counter()
    for ledger in report.ledgers:
        for owner, kind, count in ledger.entries:
            entries[ledger.device, "other processes" if kind == kinds.OTHER_PROCESS else owner, kind] += count
    return entries


_ByVariable = Counter[tuple[int | None, str, bool]]


def _variables(report: MemoryReport) -> tuple[_ByVariable, _ByVariable]:
    """Bytes and number of arrays. Bytes that no name reaches are a row too, since a leak often is there."""
    sizes: _ByVariable = Counter()
    counts: _ByVariable = Counter()
    for group in groups_of(report.holdings):
        key = group.device, group.root.name, group.root.hidden
        sizes[key] += group.bytes
        counts[key] += len(group.members)
    pools = [pool for each in report.ledgers for pool in each.pools]
    for pool, count in unnamed_bytes(pools, report.holdings).items():
        sizes[pool.device, f"(no name, {pool.name})", False] = count
    return sizes, counts
