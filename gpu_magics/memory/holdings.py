"""From arrays to allocations: each counts once, at its full size, however many views share it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpu_magics.libraries.base import Allocation, Pool
from gpu_magics.memory.search import MOST_ALIASES, Found, Search
from gpu_magics.notebook import HiddenRoot


class Holder(NamedTuple):
    name: str
    kind: str  # "variable", or a hidden root's: "output", "error", "view"

    @property
    def hidden(self) -> bool:
        return self.kind != "variable"


class Holding(NamedTuple):
    """One allocation. `shape` and `dtype` are those of the array called `name`, which may be a small view."""

    name: str
    aliases: tuple[str, ...]
    library: str
    device: int | None
    shape: tuple[int, ...]
    dtype: str
    bytes: int
    root: Holder  # where `name` starts; hidden only if all of `holders` are
    holders: tuple[Holder, ...]  # the allocation lives until all of them let go
    graph: bool
    pool: str
    address: int


class Group(NamedTuple):
    """The allocations that are named under one root, on one device."""

    root: Holder
    device: int | None
    bytes: int
    members: list[Holding]  # largest first


def holdings_of(search: Search, hidden: Sequence[HiddenRoot], devices: Iterable[int | None]) -> list[Holding]:
    """The allocations on `devices`, largest first. `hidden` are the hidden roots that were searched."""
    variables = search.roots[: len(search.roots) - len(hidden)]
    roots = [Holder(name, "variable") for name in variables] + [
        Holder(root.name, root.kind) for root in hidden
    ]
    spelt: dict[frozenset[int], tuple[Holder, ...]] = {}  # most allocations share a few sets of holders
    holdings = []
    for block, positions in (each for device in devices for each in _blocks(search.arrays, device)):
        first = search.arrays[positions[0]]
        aliases, holders, graph = first.aliases, first.holders, first.facts.holds_graph
        if aliases or len(positions) > 1:
            views = [search.arrays[position] for position in positions]
            names = dict.fromkeys(
                name for view in views[: MOST_ALIASES + 1] for name in (view.name, *view.aliases)
            )
            aliases = tuple(names)[1 : MOST_ALIASES + 1]
            holders = holders.union(*{view.holders for view in views})
            graph = any(view.facts.holds_graph for view in views)
        if holders not in spelt:
            spelt[holders] = tuple(dict.fromkeys(roots[root] for root in sorted(holders)))
        device, address, size, pool = block
        shape, dtype = first.facts.shape, first.facts.dtype
        named = (first.name, aliases, first.library.name, device, shape, dtype, size)
        holdings.append(Holding(*named, roots[first.root], spelt[holders], graph, pool, address))
    holdings.sort(key=lambda holding: -holding.bytes)
    return holdings


def _blocks(arrays: Sequence[Found], device: int | None) -> list[tuple[Allocation, list[int]]]:
    """Each block with the positions of its arrays, in the order in which they were found.

    Overlapping blocks are one: a library that borrows memory knows only the part that it was lent.
    """
    spans = sorted(
        (allocation.address, position, allocation)
        for position, found in enumerate(arrays)
        for allocation in found.facts.allocations
        if allocation.device == device
    )
    blocks: list[tuple[Allocation, list[int]]] = []
    end = 0
    for address, position, allocation in spans:
        if address < end:
            block, positions = blocks[-1]
            positions.append(position)
            end = max(end, address + allocation.bytes)
            if allocation != block:
                merged = block._replace(bytes=end - block.address, pool=block.pool or allocation.pool)
                blocks[-1] = merged, positions
        else:
            blocks.append((allocation, [position]))
            end = address + allocation.bytes
    for _, positions in blocks:
        positions.sort()
    return sorted(blocks, key=lambda block: block[1][0])


def groups_of(holdings: Iterable[Holding]) -> list[Group]:
    members: dict[tuple[Holder, int | None], list[Holding]] = {}
    for holding in holdings:
        members.setdefault((holding.root, holding.device), []).append(holding)
    groups = [Group(root, device, total_bytes(held), held) for (root, device), held in members.items()]
    return sorted(groups, key=lambda group: -group.bytes)


def total_bytes(holdings: Iterable[Holding]) -> int:
    return sum(holding.bytes for holding in holdings)


def holders_of(holdings: Iterable[Holding]) -> list[Holder]:
    distinct = {id(holding.holders): holding.holders for holding in holdings}
    return list(dict.fromkeys(holder for holders in distinct.values() for holder in holders))


def unnamed_bytes(pools: Iterable[Pool], holdings: Iterable[Holding]) -> dict[Pool, int]:
    """What each pool counts as in use, and no name reaches."""
    named: Counter[tuple[int | None, str]] = Counter()
    for holding in holdings:
        named[holding.device, holding.pool] += holding.bytes
    return {
        pool: max(pool.in_use - pool.plans - named[pool.device, pool.name], 0)
        for pool in pools
        if pool.split_known
    }
