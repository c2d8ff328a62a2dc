"""Lists what an object holds, with an expression for each member. It runs none of the user's code."""

import gc
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import _lru_cache_wrapper, partial
from inspect import CO_OPTIMIZED
from itertools import chain, repeat
from operator import is_
from types import CellType, FrameType, FunctionType, MemberDescriptorType, ModuleType, TracebackType
from typing import Any, NamedTuple

from gpu_magics.display.blocks import Displayable
from gpu_magics.host.notebook import Notebook
from gpu_magics.libraries.base import Library
from gpu_magics.variables.in_scope import local_variables

Spell = Callable[[str, int, Any], str]  # (holder's expression, position, key) -> member's expression


class Members(NamedTuple):
    values: Iterator[object]
    spell: Spell
    keys: Iterator[object] = repeat(None)


Opener = Callable[[Any], Iterable[Members]]

# Their objects lead to everything in the kernel, so we skip them. The hidden roots cover what they hold.
_SKIPPED_PACKAGES = {"IPython", "ipykernel", "jupyter_client", "zmq", "tornado", "comm", "logging", "_pytest"}
_LONGEST_KEY = 60
_FEW_KEYS = 100
_ALWAYS_STR = repeat(str)
_class_dict = vars(type)["__dict__"].__get__
_bases = vars(type)["__mro__"].__get__
_flags = vars(type)["__flags__"].__get__
_class_name = vars(type)["__name__"].__get__
_HEAP_TYPE = 1 << 9
_is_own_file = Notebook().is_user_code


def is_permanent(kind: type) -> bool:
    """Say whether a type lives as long as the process. The user's own may be dropped, with their arrays."""
    if not _flags(kind) & _HEAP_TYPE:
        return True
    name = _class_dict(kind).get("__module__")
    module = sys.modules.get(name) if type(name) is str and name != "__main__" else None
    return type(module) is ModuleType and vars(module).get(_class_name(kind)) is kind


def openers_of(kind: type, libraries: Iterable[Library]) -> list[Opener]:
    """Return the functions that list the members of an object of this type, if it can hold arrays."""
    # A type written in C has no dict until it is first used, as with Python 3.11's `code.co_lines()`.
    if (own := _class_dict(kind)) is None or _package(own.get("__module__")) in _SKIPPED_PACKAGES:
        return []
    if issubclass(kind, Displayable):  # our results hold no arrays, and a report is slow to search
        return []
    for library in libraries:
        if issubclass(kind, library.container_types()):
            return [partial(_library_members, library)]
    if issubclass(kind, type):
        return [_class_attributes]
    if issubclass(kind, ModuleType):
        return [_module_attributes]
    found = [opener for base, opener in _BUILT_IN if issubclass(kind, base)]
    descriptors = [item for base in _bases(kind)[:-1] for item in _class_dict(base).items()]
    own_dict = next(
        (d for name, d in descriptors if name == "__dict__" and type(d) in _PLAIN_DESCRIPTORS), None
    )
    if own_dict:
        found.append(partial(_attributes, own_dict))
    slots = {
        name: slot
        for name, slot in descriptors
        if type(slot) is MemberDescriptorType and "__slots__" in _class_dict(slot.__objclass__)
    }
    return [*found, partial(_slots, slots)] if slots else found


def _package(module: object) -> str:
    return module.partition(".")[0] if type(module) is str else ""


def _is_literal(key: object) -> bool:
    kind = type(key)
    if kind is tuple:
        return len(key) < 8 and all(map(_is_literal, key))  # type: ignore[arg-type, call-overload]
    if kind is str or kind is bytes:
        return len(key) <= _LONGEST_KEY  # type: ignore[arg-type]
    if kind is int or kind is float:
        return abs(key) < 1e30  # type: ignore[arg-type]
    return kind is bool or key is None


def _spell_index(holder: str, position: int, key: None) -> str:
    return f"{holder}[{position}]"


def _spell_iterated(holder: str, position: int, key: None) -> str:
    return f"list({holder})[{position}]"


def _spell_item(holder: str, position: int, key: object) -> str:
    if type(key) is str and key.isidentifier() and len(key) <= _LONGEST_KEY:
        return f'{holder}["{key}"]'
    return f"{holder}[{key!r}]" if _is_literal(key) else f"list({holder}.values())[{position}]"


def _spell_attribute(holder: str, position: int, name: object) -> str:
    if type(name) is str and name.isidentifier():
        return f"{holder}.{name}"
    return _spell_item(f"vars({holder})", position, name)


def _spell_suffix(holder: str, position: int, suffix: str) -> str:
    return holder + suffix


def _spell_template(holder: str, position: int, template: str) -> str:
    return template.replace("{}", holder)


def named(pairs: Iterable[tuple[str, object]], spell: Spell = _spell_suffix) -> list[Members]:
    members = dict(pairs)
    return [Members(iter(members.values()), spell, iter(members))] if members else []


def _library_members(library: Library, container: object) -> list[Members]:
    return named(library.members(container))


def _sequence(base: Any, spell: Spell, container: object) -> list[Members]:
    return [Members(base.__iter__(container), spell)]


def _items(mapping: dict[object, object]) -> list[Members]:
    keys = dict.keys(mapping)
    if "__builtins__" in keys:  # a module's globals
        return []
    values = Members(iter(dict.values(mapping)), _spell_item, iter(keys))
    if len(keys) <= _FEW_KEYS and all(map(is_, map(type, keys), _ALWAYS_STR)):
        return [values]
    return [values, Members(iter(keys), _spell_iterated)]


def _proxied(proxy: object) -> list[Members]:
    mapping = gc.get_referents(proxy)[0]
    return _items(mapping) if issubclass(type(mapping), dict) else []


def _attributes(descriptor: Any, instance: object) -> list[Members]:
    attributes = descriptor.__get__(instance)
    if not issubclass(type(attributes), dict):
        return []
    return [Members(iter(dict.values(attributes)), _spell_attribute, iter(dict.keys(attributes)))]


def _slots(slots: dict[str, Any], instance: object) -> list[Members]:
    filled = []
    for name, slot in slots.items():
        with suppress(AttributeError):
            filled.append((name, slot.__get__(instance)))
    return named(filled, _spell_attribute)


def _module_attributes(module: ModuleType) -> list[Members]:
    """List a module's attributes, if it is the user's own module."""
    attributes = vars(ModuleType)["__dict__"].__get__(module)
    file = attributes.get("__file__")
    if type(file) is not str or not _is_own_file(file) or attributes.get("__name__") == "__main__":
        return []
    return named(((name, value) for name, value in attributes.items() if name[:2] != "__"), _spell_attribute)


def _class_attributes(kind: type) -> list[Members]:
    """List a class's attributes, if it is the user's own class."""
    attributes = _class_dict(kind)
    name = attributes.get("__module__")
    module = sys.modules.get(name) if type(name) is str else None
    own = type(module) is ModuleType and (name == "__main__" or _module_attributes(module))
    return named(attributes.items(), _spell_attribute) if own else []


def _function(function: FunctionType) -> list[Members]:
    names = ("__closure__", "__defaults__", "__kwdefaults__")
    return named(((name, held) for name in names if (held := getattr(function, name))), _spell_attribute)


def _fields(base: type, names: tuple[str, ...], instance: object) -> list[Members]:
    return named(((name, vars(base)[name].__get__(instance)) for name in names), _spell_attribute)


def _cell(cell: CellType) -> list[Members]:
    return named((".cell_contents", contents) for contents in gc.get_referents(cell))


def _referents(holder: object) -> list[Members]:
    return [Members(iter(gc.get_referents(holder)), lambda name, n, _: f"gc.get_referents({name})[{n}]")]


def _generator_locals(attribute: str, generator: object) -> list[Members]:
    frame: FrameType | None = getattr(generator, attribute)
    if frame is None or not frame.f_code.co_flags & CO_OPTIMIZED:
        return []
    return named(
        (f'.{attribute}.f_locals["{name}"]', value) for name, value in local_variables(frame).items()
    )


def _frames(traceback: TracebackType | None) -> list[Members]:
    """List a traceback's local variables. No expression reaches them, so they get qualified names."""
    found = []
    while traceback is not None:
        frame, traceback = traceback.tb_frame, traceback.tb_next
        package = _package(frame.f_globals.get("__name__"))
        if (
            frame.f_code.co_flags & CO_OPTIMIZED
            and package not in _SKIPPED_PACKAGES
            and package != "gpu_magics"
        ):
            function = frame.f_code.co_qualname
            variables = local_variables(frame).items()
            found += named(
                ((f"{function}.<locals>.{name}", value) for name, value in variables), _spell_template
            )
    return found


def _exception(error: BaseException) -> Iterable[Members]:
    return chain(
        _frames(vars(BaseException)["__traceback__"].__get__(error)),
        _fields(BaseException, ("args", "__cause__", "__context__"), error),
    )


_PLAIN_DESCRIPTORS = (types.GetSetDescriptorType, MemberDescriptorType)
_BUILT_IN: tuple[tuple[type, Opener], ...] = (
    *((base, partial(_sequence, base, _spell_index)) for base in (list, tuple, deque)),
    *((base, partial(_sequence, base, _spell_iterated)) for base in (set, frozenset)),
    (dict, _items),
    (types.MappingProxyType, _proxied),
    (FunctionType, _function),
    (CellType, _cell),
    (types.MethodType, partial(_fields, types.MethodType, ("__self__", "__func__"))),
    (partial, partial(_fields, partial, ("func", "args", "keywords"))),
    (_lru_cache_wrapper, _referents),
    (types.GeneratorType, partial(_generator_locals, "gi_frame")),
    (types.CoroutineType, partial(_generator_locals, "cr_frame")),
    (types.AsyncGeneratorType, partial(_generator_locals, "ag_frame")),
    (BaseException, _exception),
    (BaseExceptionGroup, partial(_fields, BaseExceptionGroup, ("exceptions",))),
    (TracebackType, _frames),
)
