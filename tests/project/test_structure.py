"""Rules for the package's structure that import-linter does not check. They read the source, and run none."""

import ast
import re
from functools import cache
from importlib.util import resolve_name
from typing import NamedTuple

import pytest

from tests.support.child import ROOT

PACKAGE, TESTS = ROOT / "gpu_magics", ROOT / "tests"
ARRAY_LIBRARIES = {"cudf", "cupy", "cupy_backends", "cupyx", "jax", "numba", "rmm", "torch", "triton"}
DRIVER_FUNCTION = re.compile(r"cu[A-Z][a-z]\w+")
# These test or serve the whole project, so they have no folder in the package.
SHARED_TEST_FOLDERS = {"gallery", "project", "soak", "stand_in", "support"}


class Module(NamedTuple):
    name: str
    package: str
    tree: ast.Module

    def is_in(self, *folders):
        return any(f"{self.name}.".startswith(f"gpu_magics.{folder}.") for folder in folders)


def parse(path, source):
    """`path` is relative to the repository, as in gpu_magics/errors.py."""
    name = path.removesuffix(".py").replace("/", ".")
    return Module(name.removesuffix(".__init__"), name.rpartition(".")[0], ast.parse(source))


@cache
def modules():
    files = sorted(PACKAGE.rglob("*.py"))
    return [parse(file.relative_to(ROOT).as_posix(), file.read_text(encoding="utf-8")) for file in files]


def imported_names(module, node):
    """Return the full names that an import statement binds, and nothing for another node."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        source = resolve_name("." * node.level + (node.module or ""), module.package)
        return [f"{source}.{alias.name}" for alias in node.names]
    return []


def text_of(node):
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def last_name(node):
    """Return `c` for the expression `a.b.c` or `c`."""
    return getattr(node, "attr", None) or getattr(node, "id", None)


def violations(rule, checked):
    return [
        f"{module.name}:{node.lineno}: {ast.unparse(node).splitlines()[0][:80]}"
        for module in checked
        for node in ast.walk(module.tree)
        if rule(module, node)
    ]


def import_circles(checked):
    """Return the modules of each circle. Imports in functions and under TYPE_CHECKING count too."""
    known = {module.name for module in checked}
    imports = {}
    for module in checked:
        names = [name for node in ast.walk(module.tree) for name in imported_names(module, node)]
        sources = {name if name in known else name.rpartition(".")[0] for name in names}
        imports[module.name] = sources & known - {module.name}

    def reached_from(start):
        reached, waiting = set(), [start]
        while waiting:
            new = imports[waiting.pop()] - reached
            reached |= new
            waiting += new
        return reached

    reached = {name: reached_from(name) for name in known}
    circles = {tuple(sorted(other for other in reached[name] if name in reached[other])) for name in known}
    return sorted(filter(None, circles))


def names_our_module_in_a_string(module, node):
    """Neither mypy nor import-linter can follow such a name, so a move would break it unnoticed."""
    if module.is_in("old_paths"):
        return False
    if isinstance(node, ast.JoinedStr):
        return bool(re.match(r"f'(gpu_magics|\{__name__\}|\{__package__\})\.\S*'$", ast.unparse(node)))
    if isinstance(node, ast.Call) and last_name(node.func) == "import_module":
        return len(node.args) + len(node.keywords) > 1  # only a relative name takes a package
    return bool(re.fullmatch(r"gpu_magics(\.\w{2,})+", text_of(node)))


def calls_the_driver_outside_the_gateway(module, node):
    if module.is_in("cuda"):
        return False
    if isinstance(node, ast.Call):
        function = last_name(node.func) or ""
        by_name = function == "call" and any(DRIVER_FUNCTION.fullmatch(text_of(each)) for each in node.args)
        return by_name or bool(DRIVER_FUNCTION.fullmatch(function))
    raw = ("calls.api", "calls.call")
    if isinstance(node, ast.Attribute):
        return f"{last_name(node.value)}.{node.attr}" in raw
    return any(name.endswith(raw) for name in imported_names(module, node))


def reaches_an_array_library_outside_its_file(module, node):
    # cuda/ lies below libraries/, and must know whether a library's own profiler holds CUPTI.
    if module.is_in("libraries", "cuda.cupti"):
        return False
    if names := imported_names(module, node):
        libraries = {name.partition(".")[0] for name in names} & ARRAY_LIBRARIES
        return bool(libraries - {"cupy"} if runs_our_own_kernels(module) else libraries)
    if not isinstance(node, ast.Call | ast.Subscript | ast.Compare):
        return False
    parts = list(ast.walk(node))
    looks_up = any(last_name(part) in ("modules", "import_module") for part in parts)
    return looks_up and any(text_of(part).partition(".")[0] in ARRAY_LIBRARIES for part in parts)


def runs_our_own_kernels(module):
    """A module beside a .cu file uses CuPy as a tool, to launch those kernels."""
    return any((ROOT / module.package.replace(".", "/")).glob("*.cu"))


def folders_with(pattern, root):
    return {file.parent.relative_to(root).as_posix() for file in root.rglob(pattern)} - {"."}


def test_no_imports_form_a_circle():
    assert import_circles(modules()) == []


def test_no_module_of_ours_is_looked_up_by_a_string():
    assert violations(names_our_module_in_a_string, modules()) == []


def test_only_the_gateway_calls_the_driver():
    assert violations(calls_the_driver_outside_the_gateway, modules()) == []


def test_only_libraries_reaches_an_array_library():
    assert violations(reaches_an_array_library_outside_its_file, modules()) == []


def test_each_folder_of_tests_is_named_after_a_folder_of_the_package():
    tested = {
        name for name in folders_with("test_*.py", TESTS) if name.split("/")[0] not in SHARED_TEST_FOLDERS
    }
    assert sorted(tested - folders_with("__init__.py", PACKAGE)) == []


def test_each_folder_of_the_package_has_a_folder_of_tests():
    """The gateways in cuda/ share one folder of tests. A folder's tests may all be in its subfolders."""
    tested = folders_with("test_*.py", TESTS)
    folders = [name for name in folders_with("__init__.py", PACKAGE) if not name.startswith("cuda/")]
    untested = [name for name in folders if not any(f"{each}/".startswith(f"{name}/") for each in tested)]
    assert sorted(untested) == []


@pytest.mark.parametrize(
    "source",
    [
        "import gpu_magics.a",
        "from gpu_magics import a",
        "from .a import thing",
        "def later():\n    from gpu_magics.a import thing",
        "if TYPE_CHECKING:\n    from gpu_magics.a import Thing",
    ],
)
def test_a_circle_is_found_however_it_is_written(source):
    chain = [
        parse("gpu_magics/a/__init__.py", "from .. import b"),
        parse("gpu_magics/b.py", "from . import c"),
    ]
    assert import_circles([*chain, parse("gpu_magics/c.py", "")]) == []
    circles = import_circles([*chain, parse("gpu_magics/c.py", source)])
    assert circles == [("gpu_magics.a", "gpu_magics.b", "gpu_magics.c")]


@pytest.mark.parametrize(
    ("rule", "source", "allowed_in"),
    [
        (names_our_module_in_a_string, "sys.modules.get('gpu_magics.checks.guard')", "old_paths"),
        (names_our_module_in_a_string, "import_module(f'gpu_magics.magics.{name}')", "old_paths"),
        (names_our_module_in_a_string, "import_module(f'{__name__}.{name}')", "old_paths"),
        (names_our_module_in_a_string, "import_module('.guard', __package__)", "old_paths"),
        (calls_the_driver_outside_the_gateway, "calls.api()", "cuda/memory"),
        (calls_the_driver_outside_the_gateway, "call('cuMemGetInfo')", "cuda/memory"),
        (calls_the_driver_outside_the_gateway, "driver.cuCtxSynchronize()", "cuda/memory"),
        (calls_the_driver_outside_the_gateway, "from gpu_magics.cuda.driver.calls import api", "cuda/memory"),
        (reaches_an_array_library_outside_its_file, "def f():\n    import cupy", "libraries/new"),
        (reaches_an_array_library_outside_its_file, "from numba.cuda import jit", "libraries/new"),
        (reaches_an_array_library_outside_its_file, "import torch", "libraries/new"),
        (reaches_an_array_library_outside_its_file, "sys.modules['torch']", "libraries/new"),
        (reaches_an_array_library_outside_its_file, "'jax.numpy' in sys.modules", "libraries/new"),
    ],
)
def test_each_rule_can_fail(rule, source, allowed_in):
    assert violations(rule, [parse("gpu_magics/timing/new.py", source)]) != []
    assert violations(rule, [parse(f"gpu_magics/{allowed_in}.py", source)]) == []
