"""The one cell runner. Code under a magic keeps its variables, its value and its line numbers."""

import ast
import inspect
import io
import tokenize
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from types import CodeType
from typing import Any

from gpu_magics.host.magic_calls import translated_magic
from gpu_magics.magics.ipython_notebook import IPythonNotebook

_LAYOUT = {tokenize.NEWLINE, tokenize.NL, tokenize.COMMENT, tokenize.DEDENT, tokenize.ENDMARKER}


@dataclass(frozen=True, repr=False)
class Code:
    """The user's code, compiled in advance so that compiling is not timed."""

    source: str  # plain Python, padded to the editor's line numbers
    file: str
    statements: CodeType
    value: CodeType | None
    globals: dict[str, Any]
    locals: dict[str, Any]

    @property
    def is_async(self) -> bool:
        return _awaits(self.statements) or _awaits(self.value)

    def run(self) -> object:
        """Run once, and return the value that the cell would show."""
        exec(self.statements, self.globals, self.locals)
        return None if self.value is None else eval(self.value, self.globals, self.locals)

    async def run_async(self) -> object:
        value = None
        for part in filter(None, (self.statements, self.value)):
            value = eval(part, self.globals, self.locals)
            if _awaits(part):
                value = await value
        return value


def compile_code(
    shell: Any, notebook: IPythonNotebook, text: str, first_line: int, local_ns: dict[str, Any] | None = None
) -> Code:
    """Compile `text`, which starts on `first_line` of its cell. `local_ns` has a caller's variables."""
    source = _python(shell, text, first_line)
    file = notebook.register_body(source)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename=file))
    shown = _take_shown_expression(tree, shell.ast_node_interactivity, source)
    with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if shell.autoawait else 0):
        if shell.ast_node_interactivity == "all" and tree.body and not _ends_in_semicolon(source):
            statements = shell.compile(ast.Interactive(tree.body), file, "single")
        else:
            statements = shell.compile(tree, file, "exec")
        value = shell.compile(ast.Expression(shown), file, "eval") if shown else None
    if local_ns is None or local_ns is shell.user_ns:
        return Code(source, file, statements, value, shell.user_global_ns, shell.user_ns)
    # One dictionary, or a comprehension or lambda in the code would not see the function's variables.
    merged = {**shell.user_global_ns, **local_ns}
    return Code(source, file, statements, value, merged, merged)


def body_line(notebook: IPythonNotebook, body: str) -> int:
    """Return the editor's number for the first line of a cell magic's body, also under stacked magics."""
    cell = notebook.running.source.rstrip().split("\n") if notebook.running else []
    lines = body.rstrip().split("\n")
    above = len(cell) - len(lines)
    ends_cell = above > 0 and [line.strip() for line in cell[above:]] == [line.strip() for line in lines]
    return above + 1 if ends_cell else 2


def statement_line(notebook: IPythonNotebook, statement: str, caller_line: int) -> int:
    """Return the editor's number for a line magic. IPython's number leaves out leading blank lines."""
    cell = notebook.running.source.split("\n") if notebook.running else []
    found = (n for n, line in enumerate(cell, 1) if n >= caller_line and "%" in line and statement in line)
    return next(found, caller_line)


def prepare_call(shell: Any, our_magics: Collection[str], lines: list[str]) -> list[str]:
    """Transform a cell: await our magic if its body awaits, and let IPython report a syntax error."""
    call = translated_magic(lines[0]) if len(lines) == 1 else None
    if call is None or call.prefix or call.name not in our_magics or (body := call.body()) is None:
        return lines
    source = _python(shell, body, 2)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if shell.autoawait else 0
    try:
        with warnings.catch_warnings(action="ignore"):  # they appear later, when the body is compiled to run
            code = compile(source, "<cell>", "exec", flags, dont_inherit=True)
    except SyntaxError:
        return source.splitlines(keepends=True)
    return [f"await {lines[0]}"] if _awaits(code) else lines


def _python(shell: Any, text: str, first_line: int) -> str:
    dropped_blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
    transformed: str = shell.transform_cell(text) if text.strip() else ""
    return "\n" * (first_line - 1 + dropped_blank_lines) + transformed


def _take_shown_expression(tree: ast.Module, interactivity: str, source: str) -> ast.expr | None:
    last = tree.body[-1] if tree.body and interactivity != "none" else None
    shown: ast.expr | None = None
    match last:
        case ast.Expr(value):
            shown = value
        case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)) | ast.AnnAssign(ast.Name(name)):
            if interactivity == "last_expr_or_assign":
                shown = ast.copy_location(ast.Name(name, ast.Load()), last)
    if shown is None or _ends_in_semicolon(source):
        return None
    if isinstance(last, ast.Expr):
        tree.body.pop()
    return shown


def _ends_in_semicolon(source: str) -> bool:
    if ";" not in source:
        return False
    tokens = [
        token for token in tokenize.generate_tokens(io.StringIO(source).readline) if token.type not in _LAYOUT
    ]
    return bool(tokens) and tokens[-1].string == ";"


def _awaits(code: CodeType | None) -> bool:
    return code is not None and bool(code.co_flags & inspect.CO_COROUTINE)
