"""Finding the arrays that a namespace keeps alive, with the expressions that reach them."""

import gc
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice, repeat
from operator import is_
from time import perf_counter
from typing import Any, NamedTuple

from gpu_magics import libraries
from gpu_magics.host import notebook
from gpu_magics.host.notebook import HiddenRoot
from gpu_magics.libraries.base import ArrayFacts, Library
from gpu_magics.variables.members import Members, Opener, Spell, named, openers

SEARCH_SECONDS = 1.4
_NAMING_SECONDS = 4e-6  # set aside for each array found, to name it, count it and show it
MOST_ALIASES = 8
_LONGEST_EXPRESSION = 400
_BATCH = 2048  # members between two looks at the clock
_TURN = 50_000  # members after which a variable lets the others go first
_HIDDEN_SHARE = 0.1  # of the time, kept for the hidden roots


class Found(NamedTuple):
    array: Any
    library: Library
    facts: ArrayFacts
    name: str  # the shortest expression from the first variable that reaches it
    aliases: tuple[str, ...]
    root: int  # the one that `name` starts from, as a position in `Search.roots`
    holders: frozenset[int]  # every root that keeps it alive
    saved: bool  # only an autograd graph leads to it


class Search(NamedTuple):
    """It holds the arrays, so do not keep it."""

    arrays: list[Found]
    roots: list[str]  # the variables' names, then those of the hidden roots
    complete: bool
    pools: list[object]  # the memory pools that the variables hold


# How a holder reaches one member: the holder's node, then the spelling with its position and key.
# A root's holder is -1, and its key is its name. Plain tuples, because there may be millions.
_Link = tuple[int, Spell, int, object]
_Queue = deque[tuple[int, Members, int]]  # a holder's node, members to look at, and the first one's position
_Plan = tuple[Library | None, list[Opener]] | None


def find_arrays(
    namespace: Mapping[str, object] | None = None,
    hidden: Sequence[HiddenRoot] = (),
    seconds: float = SEARCH_SECONDS,
) -> Search:
    """Search `namespace`, by default the notebook's variables, then `hidden`. No user code runs."""
    variables = list((notebook.current().namespace() if namespace is None else namespace).items())
    unnamed = [(root.name, root.value) for root in hidden]
    graph = _Graph()
    with collector_paused():
        reserved = seconds * _HIDDEN_SHARE * bool(unnamed)
        left = graph.explore(variables, seconds - reserved)
        graph.explore(unnamed, left + reserved)
        return Search(graph.found(), graph.roots, graph.complete, graph.pools)


def register_pools(search: Search) -> None:
    """Tell the libraries of the pools that a search found, so that the ledgers include them from now on."""
    of_arrays = {each.unlisted_pool for found in search.arrays for each in found.facts.allocations}
    for library in libraries.imported():
        for pool in (*search.pools, *of_arrays):
            library.register_pool(pool)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Our many small records would set off full collections, each of which walks the user's whole heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Graph:
    """The objects that hold things, as numbered nodes, with the links between them."""

    def __init__(self) -> None:
        self.roots: list[str] = []
        self.complete = True
        self.pools: list[object] = []
        self._libraries = libraries.imported()
        self._pool_types = tuple(kind for library in self._libraries for kind in library.pool_types())
        self._plans: dict[int, _Plan] = {}  # by id of the type
        self._nodes: dict[int, int] = {}  # by id of the object
        self._objects: list[object] = []  # kept, so that no id is reused
        self._first: list[_Link] = []
        self._further: defaultdict[int, list[_Link]] = defaultdict(list)
        self._arrays: list[tuple[int, Library, ArrayFacts]] = []
        self._with_graphs: deque[tuple[int, Library]] = deque()
        self._in_graphs: set[int] = set()

    def explore(self, roots: Sequence[tuple[str, object]], seconds: float) -> float:
        """Root by root, so that `model` and not `optimizer` names the weights. Returns the time left."""
        deadline = self._clock() + seconds
        first = len(self.roots)
        self.roots += [str(name) for name, _ in roots]
        turns: deque[_Queue] = deque()
        for position, (name, value) in enumerate(roots, first):
            if self._out_of_time(deadline):
                break
            queue: _Queue = deque()
            self._meet(-1, _spell_root, position, [value], [name], queue)
            if queue:
                turns.append(queue)
        self._take_turns(turns, deadline)
        # Last, since a graph leads to the model's weights too, and theirs are the better names.
        unnamed = len(self._first)
        while self._with_graphs and not self._out_of_time(deadline):
            node, library = self._with_graphs.popleft()
            queue = deque((node, members, 0) for members in named(library.graph(self._objects[node])))
            self._take_turns(deque([queue]), deadline)
        self._in_graphs.update(range(unnamed, len(self._first)))
        return max(deadline - self._clock(), 0)

    def _clock(self) -> float:
        return perf_counter() + len(self._arrays) * _NAMING_SECONDS

    def _out_of_time(self, deadline: float) -> bool:
        if late := self._clock() > deadline:
            self.complete = False
        return late

    def _take_turns(self, turns: deque[_Queue], deadline: float) -> None:
        while turns:
            queue, allowance = turns.popleft(), _TURN
            while queue and allowance > 0:
                if self._out_of_time(deadline):
                    return
                holder, members, start = queue.popleft()
                try:
                    values = list(islice(members.values, _BATCH))
                    keys = list(islice(members.keys, len(values)))
                except RuntimeError:  # another thread resized the container
                    self.complete = False
                    continue
                allowance -= 1 + len(values)
                if len(values) == _BATCH:
                    queue.append((holder, members, start + _BATCH))
                    kind = type(values[0])
                    if self._plan(kind) is None and all(map(is_, map(type, values), repeat(kind))):
                        continue
                self._meet(holder, members.spell, start, values, keys, queue)
            if queue:
                turns.append(queue)

    def _plan(self, kind: type) -> _Plan:
        if id(kind) not in self._plans:
            try:
                library, ways = libraries.library_of(kind), openers(kind, self._libraries)
                if library and not issubclass(kind, library.container_types()):
                    ways = []  # `facts` covers an array's own insides
                if issubclass(kind, self._pool_types):
                    ways = [self._keep_pool]
            except TypeError:  # abstract base classes cannot judge a class that has no hash
                library, ways = None, openers(kind, ())
            self._plans[id(kind)] = (library, ways) if library or ways else None
        return self._plans[id(kind)]

    def _keep_pool(self, pool: object) -> list[Members]:
        self.pools.append(pool)
        return []

    def _meet(
        self, holder: int, spell: Spell, position: int, values: list[Any], keys: list[Any], queue: _Queue
    ) -> None:
        plans, nodes, first = self._plans, self._nodes, self._first
        position -= 1
        for value, key in zip(values, keys, strict=False):
            position += 1
            plan = plans.get(id(type(value)), False)
            if plan is None or not (plan := plan or self._plan(type(value))):
                continue
            node = len(first)
            if (known := nodes.setdefault(id(value), node)) != node:
                links = self._further[known]
                if len(links) < MOST_ALIASES or holder < 0 or links[-1][0] != holder:
                    links.append((holder, spell, position, key))
                continue
            self._objects.append(value)
            first.append((holder, spell, position, key))
            library, ways = plan  # type: ignore[misc]
            try:
                if library is not None:
                    facts = library.facts(value)
                    if facts.allocations:
                        self._arrays.append((node, library, facts))
                    if facts.holds_graph:
                        self._with_graphs.append((node, library))
                for way in ways:
                    for members in way(value):
                        queue.append((node, members, 0))
            except Exception:  # a half-built or freed object must not cost the user the report
                continue

    def found(self) -> list[Found]:
        # Below a joint (a root, or what has several holders) is a tree, which shares the joint's holders.
        joints: list[int] = []
        roots: list[int] = []
        for node, (holder, _, position, _) in enumerate(self._first):
            joints.append(node if holder < 0 or node in self._further else joints[holder])
            roots.append(position if holder < 0 else roots[holder])
        holders = self._holders({joints[node] for node, _, _ in self._arrays}, joints)
        expressions: dict[int, str] = {-1: ""}
        return [
            Found(
                self._objects[node],
                library,
                facts,
                self._expression(node, expressions),
                self._aliases(node, expressions) if node in self._further else (),
                roots[node],
                holders[joints[node]],
                node in self._in_graphs,
            )
            for node, library, facts in self._arrays
        ]

    def _holders(self, wanted: set[int], joints: list[int]) -> dict[int, frozenset[int]]:
        """Go up from the wanted joints to the roots, then hand each root down the links that we came by."""
        below: defaultdict[int, list[int]] = defaultdict(list)
        own_roots: defaultdict[int, list[int]] = defaultdict(list)
        pending = list(wanted)
        while pending:
            node = pending.pop()
            for holder, _, position, _ in (self._first[node], *self._further.get(node, ())):
                if holder < 0:
                    own_roots[node].append(position)
                    continue
                below[joint := joints[holder]].append(node)
                if joint not in wanted:
                    wanted.add(joint)
                    pending.append(joint)
        holders = {node: frozenset(roots) for node, roots in own_roots.items()}
        changed = deque(holders)
        waiting = set(changed)
        while changed:
            waiting.remove(joint := changed.popleft())
            handed = holders[joint]
            for node in below.get(joint, ()):
                if (had := holders.get(node)) is not None and (had is handed or handed <= had):
                    continue
                holders[node] = handed if had is None else had | handed
                if node in below and node not in waiting:
                    waiting.add(node)
                    changed.append(node)
        return holders

    def _expression(self, node: int, known: dict[int, str]) -> str:
        path = []
        while node not in known:
            path.append(node)
            node = self._first[node][0]
        expression = known[node]
        for node in reversed(path):
            _, spell, position, key = self._first[node]
            expression = spell(expression, position, key)
            if len(expression) > _LONGEST_EXPRESSION:  # those along a linked list grow with its square
                expression = f"{expression[:100]}…{expression[-100:]}"
            known[node] = expression
        return expression

    def _aliases(self, node: int, known: dict[int, str]) -> tuple[str, ...]:
        return tuple(
            spell(self._expression(holder, known), position, key)
            for holder, spell, position, key in self._further[node][:MOST_ALIASES]
            if holder not in self._in_graphs
        )


def _spell_root(holder: str, position: int, name: object) -> str:
    return str(name)
