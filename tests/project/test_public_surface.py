"""Programs depend on what released.txt lists. A line may be added to it, and never changed or removed."""

from pathlib import Path

from tests.project import reference

RELEASED = Path(__file__).with_name("released.txt")


def surface():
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


def test_names_signatures_and_flags_are_the_released_ones():
    assert sorted(surface()) == sorted(RELEASED.read_text(encoding="utf-8").splitlines())
