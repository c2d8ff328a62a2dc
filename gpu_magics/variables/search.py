"""Finds the arrays that a namespace keeps alive, with the expressions that reach them."""

import gc
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice, repeat
from operator import is_
from time import perf_counter
from typing import Any, NamedTuple

from gpu_magics import libraries
from gpu_magics.host import notebook
from gpu_magics.host.notebook import HiddenRoot
from gpu_magics.libraries.base import ArrayFacts, Library, Role
from gpu_magics.variables.members import Members, Opener, Spell, is_permanent, named, openers_of

SEARCH_SECONDS = 1.4
_NAMING_SECONDS = 4e-6  # reserved for each array found, to name it, count it and show it
MOST_ALIASES = 8
_LONGEST_EXPRESSION = 400
_BATCH = 2048  # members between two checks of the time
_TURN = 50_000  # members of one variable, after which the search moves on to the next variable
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
    """The result of `find_arrays`. Do not store it, because it keeps the arrays alive."""

    arrays: list[Found]
    roots: list[str]  # the variables' names, then those of the hidden roots
    complete: bool
    roles: dict[int, Role]  # by an array's id, for those that a model or an optimizer holds
    pools: dict[str, object]  # the memory pools and CUDA graphs that the variables hold, by their names


# A link from a holder to a member: the holder's node, the function that names the member, position, key.
# A root's holder is -1, and its key is its name. Plain tuples, because there may be millions.
_Link = tuple[int, Spell, int, object]
_Queue = deque[tuple[int, Members, int]]  # a holder's node, members to look at, and the first one's position
_Plan = tuple[Library | None, list[Opener]] | None  # for a type: its library, and how to list its members


class KnownTypes:
    """What searches have learned about types, which is most of a small search's time."""

    def __init__(self) -> None:
        self.libraries = libraries.imported()
        self._by_id: dict[int, tuple[type, Library | None, list[Opener]]] = {}

    def describe(self, kind: type) -> tuple[Library | None, list[Opener]]:
        """Return the library whose array this is, and the functions that list its members."""
        if known := self._by_id.get(id(kind)):
            return known[1:]
        library, openers = libraries.library_of(kind), openers_of(kind, self.libraries)
        if library and issubclass(kind, library.composite_types()):
            library = None
        if library and not issubclass(kind, library.container_types()):
            openers = []  # `facts` already covers all of the array
        if is_permanent(kind):
            self._by_id[id(kind)] = kind, library, openers
        return library, openers


def find_arrays(
    namespace: Mapping[str, object] | None = None,
    hidden: Sequence[HiddenRoot] = (),
    seconds: float = SEARCH_SECONDS,
    *,
    models: bool = True,
    spent_graphs: bool = True,
    types: KnownTypes | None = None,
) -> Search:
    """Search `namespace`, by default the notebook's variables, then `hidden`. No user code runs.

    Without `models`, it stays out of PyTorch's modules, optimizers and autograd graphs. Without
    `spent_graphs`, it stays out of the graphs that backward has emptied, which lead only to weights.
    """
    variables = list((notebook.current().namespace() if namespace is None else namespace).items())
    graph = _Graph(models, spent_graphs, types or KnownTypes())
    with collector_paused():
        reserved = seconds * _HIDDEN_SHARE if hidden else 0
        left = graph.explore(variables, seconds - reserved)
        graph.explore([(root.name, root.value) for root in hidden], left + reserved)
        return Search(graph.found(), graph.roots, graph.complete, graph.roles, graph.named_pools())


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector. Our many small records would make it scan the whole heap repeatedly."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Graph:
    """The objects that hold things, as numbered nodes, with the links between them."""

    def __init__(self, models: bool, spent_graphs: bool, types: KnownTypes) -> None:
        self.roots: list[str] = []
        self.complete = True
        self.pools: list[object] = []
        self._types, self._libraries = types, types.libraries
        self._pool_types = tuple(kind for library in self._libraries for kind in library.pool_types())
        self.roles: dict[int, Role] = {}
        self._enters_models, self._enters_spent_graphs = models, spent_graphs
        self._plans: dict[int, _Plan] = {}  # by id of the type
        self._nodes: dict[int, int] = {}  # by id of the object
        self._objects: list[object] = []  # kept, so that no id is reused
        self._first_link: list[_Link] = []
        self._other_links: defaultdict[int, list[_Link]] = defaultdict(list)
        self._arrays: list[tuple[int, Library, ArrayFacts]] = []
        self._with_graphs: deque[tuple[int, Library]] = deque()
        self._in_graphs: set[int] = set()

    def explore(self, roots: Sequence[tuple[str, object]], seconds: float) -> float:
        """Search the roots in order, so that weights are named after `model`. Return the time left."""
        deadline = self._clock() + seconds
        first = len(self.roots)
        self.roots += [str(name) for name, _ in roots]
        turns: deque[_Queue] = deque()
        for position, (name, value) in enumerate(roots, first):
            if self._out_of_time(deadline):
                break
            queue: _Queue = deque()
            self._visit(-1, _spell_root, position, [value], [name], queue)
            if queue:
                turns.append(queue)
        self._search_in_turns(turns, deadline)
        # Autograd graphs come last: they lead to the weights too, but by much longer expressions.
        first_in_graphs = len(self._first_link)
        while self._with_graphs and not self._out_of_time(deadline):
            node, library = self._with_graphs.popleft()
            if not self._enters_spent_graphs and library.is_spent(self._objects[node]):
                continue
            queue = deque((node, members, 0) for members in named(library.graph(self._objects[node])))
            self._search_in_turns(deque([queue]), deadline)
        self._in_graphs.update(range(first_in_graphs, len(self._first_link)))
        return max(deadline - self._clock(), 0)

    def _clock(self) -> float:
        return perf_counter() + len(self._arrays) * _NAMING_SECONDS

    def _out_of_time(self, deadline: float) -> bool:
        if late := self._clock() > deadline:
            self.complete = False
        return late

    def _search_in_turns(self, turns: deque[_Queue], deadline: float) -> None:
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
                self._visit(holder, members.spell, start, values, keys, queue)
            if queue:
                turns.append(queue)

    def _plan(self, kind: type) -> _Plan:
        if id(kind) not in self._plans:
            try:
                library, openers = self._types.describe(kind)
                for owner in (each for each in self._libraries if issubclass(kind, each.model_types())):
                    openers = (
                        [*openers, partial(_note_roles, self.roles, owner)] if self._enters_models else []
                    )
                if issubclass(kind, self._pool_types):
                    openers = [partial(_keep, self.pools)]  # a bound method would make a reference cycle
            except TypeError:  # issubclass() with an abstract base class needs a hashable class
                library, openers = None, openers_of(kind, ())
            self._plans[id(kind)] = (library, openers) if library or openers else None
        return self._plans[id(kind)]

    def _visit(
        self, holder: int, spell: Spell, start: int, values: list[Any], keys: list[Any], queue: _Queue
    ) -> None:
        plans, nodes, first = self._plans, self._nodes, self._first_link
        for position, (value, key) in enumerate(zip(values, keys, strict=False), start):
            plan = plans.get(id(type(value)), False)
            if plan is None or not (plan := plan or self._plan(type(value))):
                continue
            node = len(first)
            if (known := nodes.setdefault(id(value), node)) != node:
                links = self._other_links[known]
                if len(links) < MOST_ALIASES or holder < 0 or links[-1][0] != holder:
                    links.append((holder, spell, position, key))
                continue
            self._objects.append(value)
            first.append((holder, spell, position, key))
            library, openers = plan  # type: ignore[misc]
            try:
                if library is not None:
                    facts = library.facts(value)
                    if facts.allocations:
                        self._arrays.append((node, library, facts))
                    if facts.holds_graph and self._enters_models:
                        self._with_graphs.append((node, library))
                for opener in openers:
                    for members in opener(value):
                        queue.append((node, members, 0))
            except Exception:  # one half-built or freed object must not stop the search
                continue

    def named_pools(self) -> dict[str, object]:
        return {self._expression(self._nodes[id(pool)], {-1: ""}): pool for pool in self.pools}

    def found(self) -> list[Found]:
        # A junction is a root, or a node with several holders. The tree below it is held by the same roots.
        junctions: list[int] = []
        roots: list[int] = []
        for node, (holder, _, position, _) in enumerate(self._first_link):
            junctions.append(node if holder < 0 or node in self._other_links else junctions[holder])
            roots.append(position if holder < 0 else roots[holder])
        holders = self._holders({junctions[node] for node, _, _ in self._arrays}, junctions)
        expressions: dict[int, str] = {-1: ""}
        return [
            Found(
                self._objects[node],
                library,
                facts,
                self._expression(node, expressions),
                self._aliases(node, expressions) if node in self._other_links else (),
                roots[node],
                holders[junctions[node]],
                node in self._in_graphs,
            )
            for node, library, facts in self._arrays
        ]

    def _holders(self, wanted: set[int], junctions: list[int]) -> dict[int, frozenset[int]]:
        """Find the roots that hold each wanted junction: walk up to them, then pass them back down."""
        below: defaultdict[int, list[int]] = defaultdict(list)
        own_roots: defaultdict[int, list[int]] = defaultdict(list)
        pending = list(wanted)
        while pending:
            node = pending.pop()
            for holder, _, position, _ in (self._first_link[node], *self._other_links.get(node, ())):
                if holder < 0:
                    own_roots[node].append(position)
                    continue
                below[junction := junctions[holder]].append(node)
                if junction not in wanted:
                    wanted.add(junction)
                    pending.append(junction)
        holders = {node: frozenset(roots) for node, roots in own_roots.items()}
        changed = deque(holders)
        waiting = set(changed)
        while changed:
            waiting.remove(junction := changed.popleft())
            inherited = holders[junction]
            for node in below.get(junction, ()):
                if (current := holders.get(node)) is not None and (
                    current is inherited or inherited <= current
                ):
                    continue
                holders[node] = inherited if current is None else current | inherited
                if node in below and node not in waiting:
                    waiting.add(node)
                    changed.append(node)
        return holders

    def _expression(self, node: int, known: dict[int, str]) -> str:
        path = []
        while node not in known:
            path.append(node)
            node = self._first_link[node][0]
        expression = known[node]
        for node in reversed(path):
            _, spell, position, key = self._first_link[node]
            expression = spell(expression, position, key)
            if len(expression) > _LONGEST_EXPRESSION:  # or a linked list would take quadratic time
                expression = f"{expression[:100]}…{expression[-100:]}"
            known[node] = expression
        return expression

    def _aliases(self, node: int, known: dict[int, str]) -> tuple[str, ...]:
        return tuple(
            spell(self._expression(holder, known), position, key)
            for holder, spell, position, key in self._other_links[node][:MOST_ALIASES]
            if holder not in self._in_graphs
        )


def _keep(found: list[object], value: object) -> list[Members]:
    found.append(value)
    return []


def _note_roles(roles: dict[int, Role], library: Library, model: object) -> list[Members]:
    roles.update((id(array), role) for array, role in library.roles(model))
    return []


def _spell_root(holder: str, position: int, name: object) -> str:
    return str(name)
