"""Finding the arrays that a namespace keeps alive, with the expressions that reach them."""

import gc
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice, repeat
from operator import is_
from time import perf_counter
from typing import Any, NamedTuple

from gpu_magics import libraries, notebook
from gpu_magics.libraries.base import ArrayFacts, Library
from gpu_magics.memory.members import Members, Opener, Spell, openers
from gpu_magics.notebook import HiddenRoot

SEARCH_SECONDS = 1.0
MOST_ALIASES = 8
_BATCH = 2048  # members between two looks at the clock
_TURN = 50_000  # members after which a variable lets the others go first
_HIDDEN_SHARE = 0.2  # of the time, kept for the hidden roots


class Found(NamedTuple):
    array: Any
    library: Library
    facts: ArrayFacts
    name: str  # the shortest expression from the first variable that reaches it
    aliases: tuple[str, ...]
    root: int  # the one that `name` starts from, as a position in `Search.roots`
    holders: frozenset[int]  # every root that keeps it alive


class Search(NamedTuple):
    """It holds the arrays, so do not keep it."""

    arrays: list[Found]
    roots: list[str]  # the variables' names, then those of the hidden roots
    complete: bool


class _Link(NamedTuple):
    """How a holder reaches one member. A root's holder is -1, and its key is its name."""

    holder: int
    spell: Spell
    position: int
    key: object


def find_arrays(
    namespace: Mapping[str, object] | None = None,
    hidden: Sequence[HiddenRoot] = (),
    seconds: float = SEARCH_SECONDS,
) -> Search:
    """Search `namespace`, by default the notebook's variables, then `hidden`. No user code runs."""
    variables = list((notebook.current().namespace() if namespace is None else namespace).items())
    unnamed = [(root.name, root.value) for root in hidden]
    began, graph = perf_counter(), _Graph()
    with collector_paused():
        graph.explore(variables, began + seconds * (1 - _HIDDEN_SHARE * bool(unnamed)))
        graph.explore(unnamed, max(began + seconds, perf_counter() + seconds * _HIDDEN_SHARE / 2))
        return Search(graph.found(), graph.roots, graph.complete)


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
    """The objects that hold things, as numbered nodes, with every link between them."""

    def __init__(self) -> None:
        self.roots: list[str] = []
        self.complete = True
        self._libraries = libraries.imported()
        self._plans: dict[int, tuple[Library | None, list[Opener]] | None] = {}  # by id of the type
        self._nodes: dict[int, int] = {}  # by id of the object
        self._objects: list[object] = []  # kept, so that no id is reused
        self._first: list[_Link] = []
        self._root_of: list[int] = []
        self._further: defaultdict[int, list[_Link]] = defaultdict(list)
        self._arrays: dict[int, tuple[Library, ArrayFacts]] = {}
        self._expressions: dict[int, str] = {}

    def explore(self, roots: Sequence[tuple[str, object]], deadline: float) -> None:
        """Root by root, so that `model` and not `optimizer` names the weights; each breadth first."""
        turns: deque[deque[tuple[int, Members, int]]] = deque()
        first = len(self.roots)
        self.roots += [str(name) for name, _ in roots]
        for position, (name, value) in enumerate(roots, first):
            queue: deque[tuple[int, Members, int]] = deque()
            self._meet(value, _Link(-1, _spell_root, position, name), queue)
            if queue:
                turns.append(queue)
            if perf_counter() > deadline:
                self.complete = False
                return
        while turns:
            queue, allowance = turns.popleft(), _TURN
            while queue and allowance > 0:
                if perf_counter() > deadline:
                    self.complete = False
                    return
                allowance -= 1 + self._advance(*queue.popleft(), queue)
            if queue:
                turns.append(queue)

    def _advance(self, holder: int, members: Members, start: int, queue: deque[Any]) -> int:
        try:
            values = list(islice(members.values, _BATCH))
            keys = list(islice(members.keys, len(values)))
        except RuntimeError:  # another thread resized the container
            self.complete = False
            return 0
        plans = self._plans
        if len(values) == _BATCH:
            queue.append((holder, members, start + _BATCH))
            kind = type(values[0])
            if self._plan(kind) is None and all(map(is_, map(type, values), repeat(kind))):
                return _BATCH
        for offset, value in enumerate(values):
            if plans.get(id(type(value)), True):
                self._meet(value, _Link(holder, members.spell, start + offset, keys[offset]), queue)
        return len(values)

    def _plan(self, kind: type) -> tuple[Library | None, list[Opener]] | None:
        if id(kind) not in self._plans:
            try:
                library, ways = libraries.library_of(kind), openers(kind, self._libraries)
            except TypeError:  # abstract base classes cannot judge a class that has no hash
                library, ways = None, []
            self._plans[id(kind)] = (library, ways) if library or ways else None
        return self._plans[id(kind)]

    def _meet(self, value: object, link: _Link, queue: deque[Any]) -> None:
        if (node := self._nodes.get(id(value))) is not None:
            self._further[node].append(link)
            return
        if (plan := self._plan(type(value))) is None:
            return
        node = self._nodes[id(value)] = len(self._first)
        self._objects.append(value)
        self._first.append(link)
        self._root_of.append(link.position if link.holder < 0 else self._root_of[link.holder])
        library, ways = plan
        try:
            if library is not None and (facts := library.facts(value)).allocations:
                self._arrays[node] = library, facts
            for way in ways:
                for members in way(value):
                    queue.append((node, members, 0))
        except Exception:  # a half-built or freed object must not cost the user the report
            return

    def found(self) -> list[Found]:
        holders = self._holders()
        return [
            Found(
                self._objects[node],
                library,
                facts,
                self._expression(node),
                self._aliases(node),
                self._root_of[node],
                holders[node],
            )
            for node, (library, facts) in self._arrays.items()
        ]

    def _holders(self) -> dict[int, frozenset[int]]:
        """Go up from the arrays to the roots, then hand each root down the links that we came by."""
        below: defaultdict[int, list[int]] = defaultdict(list)
        own_roots: defaultdict[int, list[int]] = defaultdict(list)
        pending, seen = list(self._arrays), set(self._arrays)
        while pending:
            node = pending.pop()
            for link in (self._first[node], *self._further.get(node, ())):
                if link.holder < 0:
                    own_roots[node].append(link.position)
                    continue
                below[link.holder].append(node)
                if link.holder not in seen:
                    seen.add(link.holder)
                    pending.append(link.holder)
        holders = {node: frozenset(roots) for node, roots in own_roots.items()}
        changed = deque(holders)
        waiting = set(changed)
        while changed:
            waiting.remove(holder := changed.popleft())
            handed = holders[holder]
            for node in below.get(holder, ()):
                if (had := holders.get(node)) is not None and (had is handed or handed <= had):
                    continue
                holders[node] = handed if had is None else had | handed
                if node in below and node not in waiting:
                    waiting.add(node)
                    changed.append(node)
        return holders

    def _expression(self, node: int) -> str:
        path = []
        while node >= 0 and node not in self._expressions:
            path.append(node)
            node = self._first[node].holder
        expression = self._expressions.get(node, "")
        for node in reversed(path):
            _, spell, position, key = self._first[node]
            expression = self._expressions[node] = _shortened(spell(expression, position, key))
        return expression

    def _aliases(self, node: int) -> tuple[str, ...]:
        if node not in self._further:
            return ()
        return tuple(
            spell(self._expression(holder), position, key)
            for holder, spell, position, key in self._further[node][:MOST_ALIASES]
        )


def _spell_root(holder: str, position: int, name: object) -> str:
    return str(name)


def _shortened(expression: str) -> str:
    """The names along a linked list would otherwise grow with the square of its length."""
    return expression if len(expression) <= 400 else f"{expression[:100]}…{expression[-100:]}"
