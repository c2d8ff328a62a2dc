import pytest
from IPython.core.error import UsageError

from gpu_magics.magics.flags import Flags


@pytest.fixture
def flags():
    parser = Flags("demo", "%demo [--name NAME] CODE", "A demo.")
    parser.add_argument("--name")
    parser.add_argument("-n", type=int)
    parser.add_argument("--warn", action="store_true")
    parser.add_argument("--release", nargs="?", const="caches", choices=["caches", "all"])
    return parser


@pytest.mark.parametrize(
    ("line", "expected", "code"),
    [
        ("f(x)  -  y", {}, "f(x)  -  y"),
        ("-qo -n10 f()", {"quiet": True, "output": True, "n": 10}, "f()"),
        ('--name "a b" f("--warn")', {"name": "a b", "warn": False}, 'f("--warn")'),
        ("--name='a b' f()", {"name": "a b"}, "f()"),
        (r"--name C:\runs\new.json f()", {"name": r"C:\runs\new.json"}, "f()"),
        ("-n -1 f()", {"n": -1}, "f()"),
        ("--name {a + b} f()", {"name": "{a + b}"}, "f()"),
        ("-q -- -x", {"quiet": True}, "-x"),
        ("-1", {}, "-1"),
        ("f()  # not --warn", {"warn": False}, "f()  # not --warn"),
        ("--warn  # note", {"warn": True}, ""),
    ],
)
def test_flags_end_where_code_begins(flags, line, expected, code):
    parsed, rest = flags.split(line, str, code=True)
    assert ({name: getattr(parsed, name) for name in expected}, rest) == (expected, code)


def test_a_label_may_stand_among_the_flags(flags):
    parsed, label = flags.split("it's Bob's --release -q run # note", str, code=False)
    assert (parsed.release, parsed.quiet, label) == ("caches", True, "it's Bob's run")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--wran f()", "did you mean --warn"),
        ("--name", "expected one argument"),
        ("-n x f()", "invalid int"),
        ("-v class f()", "not a variable name"),
        ("f() --warn", "put --warn before the code"),
        ("--release most", "invalid choice"),
    ],
)
def test_bad_flags(flags, line, message):
    with pytest.raises(UsageError, match=message):
        flags.split(line, str, code=True)


def test_completions(flags):
    assert flags.completions("%demo --w") == ["--warn"]
    assert flags.completions("%demo --release a") == ["all"]
    assert flags.completions("%demo x") == []
