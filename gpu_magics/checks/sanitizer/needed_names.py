"""Which of the notebook's variables a piece of code needs."""

import ast
import dis
from collections.abc import Iterator
from types import CodeType

_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "DELETE_NAME", "DELETE_GLOBAL")
_ALWAYS_BIND = (ast.Assign, ast.AnnAssign, ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def globals_read(code: CodeType) -> list[str]:
    steps = (step for inner in nested(code) for step in dis.get_instructions(inner))
    return list(dict.fromkeys(step.argval for step in steps if step.opname in _LOADS))


def globals_assigned(code: CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_NAME"}


def inputs(statements: list[ast.stmt], bound: frozenset[str] = frozenset()) -> list[str]:
    """Return the names that may be read before they are assigned."""
    found: list[str] = []

    def read(node: ast.stmt | ast.expr) -> None:
        found.extend(name for name in globals_read(_compiled(node)) if name not in bound)

    for statement in statements:
        if isinstance(statement, ast.For):
            read(statement.iter)
            found += inputs(statement.body, bound | _targets(statement.target))
            found += inputs(statement.orelse, bound)
        elif isinstance(statement, ast.With):
            for item in statement.items:
                read(item.context_expr)
                bound |= _targets(item.optional_vars) if item.optional_vars else set()
            found += inputs(statement.body, bound)
        else:
            read(statement)
            if isinstance(statement, _ALWAYS_BIND):
                bound |= globals_assigned(_compiled(statement))
    return list(dict.fromkeys(found))


def _targets(target: ast.expr) -> set[str]:
    names = (node for node in ast.walk(target) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _compiled(node: ast.stmt | ast.expr) -> CodeType:
    statement = ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.expr) else node
    # Inside a loop, `break` and `continue` compile.
    loop = ast.copy_location(ast.While(ast.copy_location(ast.Constant(1), node), [statement], []), node)
    return compile(ast.Module([loop], []), "<statement>", "exec", dont_inherit=True)
