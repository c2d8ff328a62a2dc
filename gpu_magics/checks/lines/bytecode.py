"""What a line-by-line check needs to know about the code. It reads bytecode, so it needs no source."""

import dis
from collections import defaultdict
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_GLOBAL_USES = ("LOAD_NAME", "LOAD_GLOBAL", "STORE_NAME", "STORE_GLOBAL")
_WITH_ENTRIES = ("BEFORE_WITH", "BEFORE_ASYNC_WITH", "LOAD_SPECIAL")


class Outline(NamedTuple):
    """Offsets are those of `frame.f_lasti`."""

    global_names: frozenset[str]
    names: dict[int, set[str]]  # by line: the variables and attributes that it mentions
    statement_ends: frozenset[int]  # lines that store or discard a value
    handler_starts: frozenset[int]  # offsets reached only by an exception
    with_exits: frozenset[int]  # offsets at which an exception would skip `__exit__`
    cleanup_lines: frozenset[int]  # `except` and `finally` blocks


@lru_cache(512)
def outline(code: CodeType) -> Outline:
    steps = [(step, (step.positions and step.positions.lineno) or 0) for step in dis.get_instructions(code)]
    names: defaultdict[int, set[str]] = defaultdict(set)
    entries: dict[int, int] = {}
    with_exits, cleanup_lines = set(), set()
    in_handler = False
    for step, line in steps:
        if step.opname.startswith("LOAD_") and isinstance(step.argval, str) and step.opname != "LOAD_CONST":
            names[line].add(step.argval)
        if line in entries:
            with_exits.add(step.offset)
        elif step.opname in _WITH_ENTRIES:
            entries[line] = step.offset
        in_handler = step.opname == "PUSH_EXC_INFO" or (in_handler and step.opname != "RERAISE")
        if in_handler:
            cleanup_lines.add(line)
    return Outline(
        frozenset(step.argval for step, _ in steps if step.opname in _GLOBAL_USES),
        dict(names),
        frozenset(line for step, line in steps if step.opname.startswith(("STORE_", "POP_TOP"))),
        frozenset(step.offset for step, _ in steps if step.opname == "PUSH_EXC_INFO"),
        frozenset(with_exits),
        frozenset(cleanup_lines - set(entries)),
    )
