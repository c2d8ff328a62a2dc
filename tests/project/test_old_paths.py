"""A result that the release pickled loads whole, and displays, wherever its classes are today."""

import html
import importlib
import inspect
import pickle
import re
import sys
from collections import Counter

import pytest

from gpu_magics import old_paths
from tests.project.pickled_results import RECORDED
from tests.project.record_results import behaviour, contents, displays
from tests.support.child import run_python

FIGURE = re.compile(r"\d+(?:[.,]\d+)*(?:e[-+]\d+)?(?: (?:[KMGT]i?B|[nµm]?s)\b|[%×])?")
# These sentences are written when they are read, so their words may improve. Their figures must stay.
SENTENCES = ("summary", "title", "qualifier")


def figures(text):
    return Counter(FIGURE.findall(re.sub(r"ptr=0x\w+", "", text)))  # a loaded DeviceVec has a new address


def visible_text(page):
    return html.unescape(re.sub(r"(?s)<style.*?</style>|<[^>]*>", " ", page))


def differences(released, today, path=""):
    """Yield what has changed or gone. A new attribute or column is no difference, nor is a class's path."""
    if isinstance(released, dict) and isinstance(today, dict):
        for key in released.keys() - {"class"}:
            if key in today:
                yield from differences(released[key], today[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is gone"
    elif isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        for position, pair in enumerate(zip(released, today, strict=True)):
            yield from differences(*pair, f"{path}[{position}]")
    elif path.endswith(SENTENCES) and isinstance(today, str) and today:
        if figures(released) != figures(today):
            yield f"{path} was {released!r} and is {today!r}"
    elif ".columns." in path and {str(released), str(today)} == {"None", "nan"}:
        return  # missing text is None in pandas 2, and NaN in pandas 3
    elif released != today:
        yield f"{path} was {released!r} and is {today!r}"


def case(recorded, when):
    marks = [
        pytest.mark.skipif(recorded.needs_newer_pandas(when), reason="a newer pandas wrote its frames"),
        *([pytest.mark.gpu] if recorded.needs_gpu else []),
    ]
    return pytest.param(recorded, when, id=f"{recorded.name}, {when}", marks=marks)


@pytest.mark.parametrize(
    ("recorded", "when"), [case(each, when) for each in RECORDED for when in each.pickles]
)
def test_a_released_result_loads_whole_and_shows_its_figures(recorded, when):
    result = recorded.load(when)
    assert list(differences(recorded.contents, contents(result))) == []
    assert list(differences(recorded.behaviour, behaviour(result))) == []
    if not isinstance(result, type):
        released, today = recorded.displays, displays(result)
        assert not figures(released["text"]) - figures(today["text"]), today["text"]
        assert not figures(visible_text(released["html"])) - figures(visible_text(today["html"]))
        assert [bool(shown) for shown in today.values()] == [bool(shown) for shown in released.values()]
    assert contents(pickle.loads(pickle.dumps(result))) == contents(result)


@pytest.mark.parametrize(
    "today",
    [
        {"rows": [1, 2], "summary": "Freed 2 GiB."},
        {"free": 4, "rows": [1, 2], "summary": "Freed 2 GiB."},
        {"free": 3, "rows": [1, 5], "summary": "Freed 2 GiB."},
        {"free": 3, "rows": [1], "summary": "Freed 2 GiB."},
        {"free": 3, "rows": [1, 2], "summary": "Freed 2 MiB."},
    ],
)
def test_a_lost_or_changed_value_is_a_difference(today):
    assert len(list(differences({"free": 3, "rows": [1, 2], "summary": "Freed 2 GiB."}, today))) == 1


def test_plain_pickle_needs_no_import_of_ours_first():
    """Each kind of result is the first thing that its process loads."""
    run_python("""
        import os, sys, traceback
        from tests.project.pickled_results import RECORDED

        usable = [each for each in RECORDED if not (each.needs_gpu or each.needs_newer_pandas("used"))]
        kinds = {each.contents.get("class"): each for each in usable if isinstance(each.contents, dict)}
        assert "gpu_magics" not in sys.modules and len(kinds) > 15
        for recorded in kinds.values():
            if os.fork() == 0:
                try:
                    repr(recorded.load("used"))
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
                os._exit(0)
            assert os.wait()[1] == 0, recorded.name
    """)


def pickled_name(path):
    module, _, name = f"gpu_magics.{path}".rpartition(".")
    return f"c{module}\n{name}\n.".encode()


@pytest.mark.parametrize(("old", "new"), old_paths.MOVED.items())
def test_each_old_path_leads_to_a_module_that_defines_classes(old, new):
    module = importlib.import_module(f"gpu_magics.{new}")
    classes = [
        each for _, each in inspect.getmembers(module, inspect.isclass) if each.__module__ == module.__name__
    ]
    classes = [
        each for each in classes if each.__name__.lstrip("_")[0].isupper()
    ]  # the others are no results
    assert classes
    assert [pickle.loads(pickled_name(f"{old}.{each.__name__}")) for each in classes] == classes


@pytest.mark.parametrize("old_module", ["errors", "timing", "gone"])
def test_a_class_can_be_renamed_in_a_module_a_package_or_a_deleted_module(old_module):
    run_python(f"""
        import pickle
        from gpu_magics import old_paths

        old_paths.MOVED["{old_module}"] = "display.table"
        old_paths.RENAMED["OldName"] = "Column"
        assert pickle.loads({pickled_name(f"{old_module}.OldName")}).__name__ == "Column"
    """)


def test_other_names_are_still_missing():
    with pytest.raises(AttributeError, match="Nothing"):
        pickle.loads(pickled_name("timing.measure.Nothing"))
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(pickled_name("timing.nothing.Timing"))


def test_reloading_the_package_installs_no_second_finder():
    before = list(sys.meta_path)
    importlib.reload(sys.modules["gpu_magics"])
    assert sys.meta_path == before


def test_importing_the_package_imports_only_the_table():
    child = run_python("import sys, gpu_magics; print(*sorted(m for m in sys.modules if 'gpu_magics.' in m))")
    assert child.stdout.split() == ["gpu_magics.old_paths"]
