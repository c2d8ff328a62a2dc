"""What changed between two reports."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpu_magics.display.blocks import Block, Displayable, Headline, Note
from gpu_magics.display.dataframes import DataFrame, frame
from gpu_magics.display.table import Column, Table
from gpu_magics.display.units import counted, size
from gpu_magics.memory.ledger import ledger as kinds
from gpu_magics.memory.ledger.ledger import DeviceLedger, Entry
from gpu_magics.memory.report.holdings import Holding, groups_of, unnamed_bytes
from gpu_magics.memory.report.report_blocks import label_of, place_of

_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Snapshot(Displayable):
    """The data of a MemoryReport."""

    label: str
    ledgers: Sequence[DeviceLedger]
    holdings: Sequence[Holding]
    notes: Sequence[str] = ()
    complete: bool = True  # whether the search of the variables finished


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
    newcomer: str = ""  # the name of its largest new array


@dataclass(frozen=True, repr=False)
class MemoryDifference(Displayable):
    """The rows that changed, largest change first, with this process before the others."""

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
    def ledger(self) -> DataFrame:
        rows = [(*row, row.after - row.before) for row in self.ledger_changes]
        figures = dict.fromkeys(("before", "after", "change"), "int64")
        return frame(rows, device="Int64", owner="object", kind="object", **figures)

    @cached_property
    def variables(self) -> DataFrame:
        rows = [(*row[:5], row.after - row.before, row.arrays) for row in self.variable_changes]
        figures = dict.fromkeys(("before", "after", "change", "arrays"), "int64")
        return frame(rows, device="Int64", name="object", hidden="bool", **figures)

    def _blocks(self) -> Iterator[Block]:
        since = f"since {self.earlier_label or 'the last report'}"
        change = f"{size(self.delta, signed=True)} in use" if self.delta else "No change in bytes in use"
        grown = next((row for row in self.variable_changes if row.after > row.before), None)
        most = f"Grown most: {grown.name}, by {size(grown.after - grown.before)}." if grown else ""
        label = f"{self.label}: " if self.label else ""
        yield Headline(f"{label}{change} {since}.", most)
        several = len({row[0] for row in (*self.ledger_changes, *self.variable_changes)}) > 1
        figures = Column("change", "number"), Column("now", "number")
        if self.variable_changes:
            columns = [Column("name", "code"), *figures, Column("note")]
            yield Table(columns, [_variable_row(row, several) for row in self.variable_changes[:_SHOWN]])
        if len(self.variable_changes) > _SHOWN:
            yield Note(f"{len(self.variable_changes) - _SHOWN:,} more changed; `.variables` lists them.")
        if self.ledger_changes:
            yield Table(
                [Column("ledger"), *figures], [_ledger_row(row, several) for row in self.ledger_changes]
            )
        yield from map(Note, self.notes)


def _variable_row(row: VariableChange, several: bool) -> list[str]:
    remarks = [place_of(row.device)] if several else []
    if row.arrays and not (row.before and row.after):
        remarks.append("gone" if row.before else "new")
    elif row.arrays:
        remarks.append(f"{counted(abs(row.arrays), 'array')} {'more' if row.arrays > 0 else 'fewer'}")
        if row.arrays > 0 and row.newcomer:
            remarks.append(f"such as {row.newcomer}")
    if row.hidden:
        remarks.append("hidden")
    return [row.name, size(row.after - row.before, signed=True), size(row.after), ", ".join(remarks)]


def _ledger_row(row: LedgerChange, several: bool) -> list[str]:
    place = f"{place_of(row.device)}: " if several else ""
    label = place + label_of(Entry(row.owner, row.kind, row.after))
    return [label, size(row.after - row.before, signed=True), size(row.after)]


def difference(earlier: Snapshot | None, later: Snapshot) -> MemoryDifference:
    if earlier is None:
        note = "There was no earlier report to compare with. The next `%gpumem --diff` starts from this one."
        return MemoryDifference(later.label, later.label, [], [], [note])
    shared = {each.device for each in earlier.ledgers} & {each.device for each in later.ledgers}
    before, after = _entries(earlier), _entries(later)
    ledger = [LedgerChange(*key, before[key], after[key]) for key in {**after, **before}]
    (old_bytes, old_count), (new_bytes, new_count) = _variables(earlier), _variables(later)
    known = {each.name for each in earlier.holdings}
    added = {
        (each.device, each.root.name, each.root.hidden): each.name
        for each in reversed(later.holdings)
        if each.name not in known
    }
    new_count.subtract(old_count)
    variables = [
        VariableChange(*key, old_bytes[key], new_bytes[key], new_count[key], added.get(key, ""))
        for key in {**new_bytes, **old_bytes}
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
        notes.append("A search of the variables was cut short, so some of their changes may be wrong.")
    return MemoryDifference(later.label, earlier.label, ledger, variables, notes)


def _entries(report: Snapshot) -> Counter[tuple[int | None, str, str]]:
    """Sum the ledger's rows. Other processes share one row, because they start and end often."""
    entries: Counter[tuple[int | None, str, str]] = Counter()
    for ledger in report.ledgers:
        for owner, kind, count in ledger.entries:
            entries[ledger.device, "other processes" if kind == kinds.OTHER_PROCESS else owner, kind] += count
    return entries


_ByVariable = Counter[tuple[int | None, str, bool]]


def _variables(report: Snapshot) -> tuple[_ByVariable, _ByVariable]:
    """Sum each variable's bytes and arrays. Bytes without a variable get a row too: leaks are often there."""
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
