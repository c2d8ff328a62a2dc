"""Programs depend on what released.txt lists. A line may be added to it, and never changed or removed."""

import ast
import pickle
from functools import cache, wraps
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpu_magics
from tests.project import reference
from tests.project.pickled_results import RECORDED
from tests.project.record_results import declared_attributes, public_attributes

RELEASED = Path(__file__).with_name("released.txt").read_text(encoding="utf-8").splitlines()
RESULT_METHODS = ("since", "save")


def names_and_flags():
    for name, thing in reference.public_objects().items():
        yield reference.heading(name, thing)
        for method, function in reference.methods(thing).items():
            yield f"{name}.{method}{reference.signature(function)}"
    for magic in reference.magics():
        yield from [f"%{magic.name}", f"%%{magic.name}"] if magic.cell else [f"%{magic.name}"]
        for action in magic.flags._actions:
            value = {0: "", "?": " [VALUE]", None: " VALUE"}[action.nargs]
            for flag in action.option_strings:
                yield f"%{magic.name} {flag}{value}"
                yield from (f"%{magic.name} {flag} {choice}" for choice in action.choices or ())
    yield from (f"GpuMagics.{name}" for name in reference.settings())


def class_paths(contents):
    if isinstance(contents, dict):
        yield from [contents["class"]] if "class" in contents else []
        contents = list(contents.values())
    if isinstance(contents, list):
        for item in contents:
            yield from class_paths(item)


@cache
def result_classes():
    """Return today's class for each released name of a result, or of a part of one."""
    paths = {path.rpartition(".")[::2] for recorded in RECORDED for path in class_paths(recorded.contents)}
    return {name: pickle.loads(f"c{module}\n{name}\n.".encode()) for module, name in paths}


def attributes():
    """Ask the classes, because a loaded pickle keeps a field that its class has lost."""
    for name, kind in result_classes().items():
        yield from (f"{name}.{attribute}" for attribute in declared_attributes(kind))
        for method in filter(lambda method: hasattr(kind, method), RESULT_METHODS):
            yield f"{name}.{method}{reference.signature(getattr(kind, method))}"
    yield from (f"CudaError.{name}" for name in public_attributes(gpu_magics.CudaError("name")))
    for name in ("DeviceVec", "MemoryMonitor"):
        kind = getattr(gpu_magics, name)
        ours = {
            own for base in kind.__mro__ if base.__module__.startswith("gpu_magics") for own in vars(base)
        }
        yield from (f"{name}.{attribute}" for attribute in declared_attributes(kind) if attribute in ours)


def frames():
    """Yield frames that today's code has made. One that was stored in a pickle would prove nothing."""
    names = {kind: name for name, kind in result_classes().items()}
    for recorded in RECORDED:
        if not (recorded.needs_gpu or recorded.needs_newer_pandas("unused")):
            result = recorded.load()
            if type(result) in names:
                computed = set(public_attributes(result)) - set(getattr(result, "__dict__", ()))
                yield from ((f"{names[type(result)]}.{name}", getattr(result, name)) for name in computed)
    with gpu_magics.profile() as profile:
        values = np.ones(3)
    yield from [("Profile.lines", profile.lines), ("Profile.kernels", profile.kernels)]
    yield "Comparison.worst", gpu_magics.compare(values, 2 * values).worst
    yield "describe", gpu_magics.describe(values).to_frame().T
    yield "timings", gpu_magics.timings()
    monitor = gpu_magics.MemoryMonitor()
    monitor.close()
    yield "MemoryMonitor.history", monitor.history


def columns():
    for name, frame in frames():
        if isinstance(frame, pd.DataFrame):
            yield from (f"{name}[{column}]" for column in frame.columns)


def surface():
    return {*names_and_flags(), *attributes(), *columns()}


def parameters(line):
    """Return the parameters of a line such as `f(x, *, y=1)`. Each default is given as its source."""
    arguments = ast.parse(f"def f{line[line.index('(') :]}: pass").body[0].args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    return {
        argument.arg: (
            positional.index(argument) if argument in positional else None,
            argument not in arguments.posonlyargs,
            default and ast.unparse(default),
        )
        for argument, default in zip(
            positional + arguments.kwonlyargs, defaults + arguments.kw_defaults, strict=True
        )
    }


def accepts_the_same_calls(released, today):
    old, new = parameters(released), parameters(today)
    for name, (position, by_keyword, default) in old.items():
        if name not in new:
            return False
        new_position, new_by_keyword, new_default = new.pop(name)
        if position not in (None, new_position) or by_keyword > new_by_keyword:
            return False
        if default not in (None, new_default):
            return False
    return all(default is not None for _, _, default in new.values())


def breaks(released, today):
    """Return the released lines that today's lines do not keep."""
    signatures = {line.partition("(")[0]: line for line in today if "(" in line}

    def is_kept(line):
        signature = signatures.get(line.partition("(")[0]) if "(" in line else None
        return accepts_the_same_calls(line, signature) if signature else line in today

    return [line for line in released if not is_kept(line)]


def test_all_that_was_released_is_still_there():
    assert breaks(RELEASED, surface()) == []


@pytest.mark.parametrize(
    ("today", "is_a_break"),
    [
        ("f(a, b=1, *, c=2, d=3)", False),
        ("f(a, b=1, d=3, *, c=2)", False),
        ("f(a, b=1, c=2)", False),
        ("f(a=0, b=1, *, c=2)", False),
        ("f(a, b=1, *, c=2, d)", True),
        ("f(a, d=3, b=1, *, c=2)", True),
        ("f(b=1, a=0, *, c=2)", True),
        ("f(a, *, b=1, c=2)", True),
        ("f(a, /, b=1, *, c=2)", True),
        ("f(x, b=1, *, c=2)", True),
        ("f(a, *, c=2)", True),
        ("f(a, b=1)", True),
        ("f(a, b, *, c=2)", True),
        ("f(a, b=5, *, c=2)", True),
        ("f(a, b=1, *, c=None)", True),
        ("g(a, b=1, *, c=2)", True),
    ],
)
def test_a_signature_may_only_gain_optional_arguments(today, is_a_break):
    assert bool(breaks(["f(a, b=1, *, c=2)"], {today})) == is_a_break


def test_a_removed_attribute_is_a_break_and_a_new_one_is_not(monkeypatch):
    verdict = result_classes()["Verdict"]
    monkeypatch.setattr(verdict, "row", verdict.line, raising=False)
    monkeypatch.delattr(verdict, "line")
    assert breaks(RELEASED, surface()) == ["Verdict.line"]


def test_a_removed_column_is_a_break_and_a_new_one_is_not(monkeypatch):
    renamed = gpu_magics.timings().rename(columns={"busy": "active"})
    timings = gpu_magics.timings
    monkeypatch.setattr(gpu_magics, "timings", wraps(timings)(lambda: renamed))
    assert breaks(RELEASED, surface()) == ["timings[busy]"]
