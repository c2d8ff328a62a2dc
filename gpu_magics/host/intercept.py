"""Steps in front of another library's function for a while, where that library offers no hook."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from gpu_magics.host.callbacks import hook
from gpu_magics.host.forks import fork_safe, in_each_child

Listener = Callable[..., object]
_MISSING = object()


class _Patch(NamedTuple):
    owner: object
    name: str
    before: object  # the owner's own attribute. It is missing for a method that comes from the class
    replacement: Callable[..., Any]
    listeners: list[Listener]


_patches: dict[tuple[int, str], _Patch] = {}
_lock = fork_safe(threading.RLock())


@contextmanager
def intercepted(owner: object, name: str, listener: Listener) -> Iterator[None]:
    """Call `listener` before each call of `owner.name`, with its arguments. True means to skip the call.

    Blocks may overlap, also on several threads, and a listener that two of them give is called once. An
    attribute that is missing or read-only is left alone.
    """
    key = id(owner), name
    with _lock:
        if patch := _patches.get(key) or _install(owner, name):
            _patches[key] = patch
            patch.listeners.append(listener)
    try:
        yield
    finally:
        with _lock:
            if patch and _patches.get(key) is patch:
                patch.listeners.remove(listener)
                if not patch.listeners:
                    _remove(_patches.pop(key))


def skipped_on_this_thread(owner: object, name: str) -> AbstractContextManager[None]:
    thread = threading.get_ident()
    return intercepted(owner, name, lambda *_: threading.get_ident() == thread)


def _install(owner: object, name: str) -> _Patch | None:
    try:
        patch = _Patch(owner, name, vars(owner).get(name, _MISSING), *_replacement(getattr(owner, name)))
        setattr(owner, name, patch.replacement)
    except (AttributeError, TypeError):
        return None
    return patch


def _replacement(original: Callable[..., Any]) -> tuple[Callable[..., Any], list[Listener]]:
    listeners: list[Listener] = []

    def replacement(*arguments: Any, **options: Any) -> Any:
        if _tell(listeners, arguments):
            return (
                len(arguments[0]) if arguments and isinstance(arguments[0], str) else None
            )  # as `write` does
        return original(*arguments, **options)

    return replacement, listeners


@hook
def _tell(listeners: list[Listener], arguments: tuple[object, ...]) -> bool:
    return True in [listener(*arguments) for listener in dict.fromkeys(listeners)]


def _remove(patch: _Patch) -> None:
    patch.listeners.clear()
    if vars(patch.owner).get(patch.name) is not patch.replacement:  # someone else has replaced it since
        return
    if patch.before is _MISSING:
        delattr(patch.owner, patch.name)
    else:
        setattr(patch.owner, patch.name, patch.before)


def _remove_all() -> None:
    while _patches:
        _remove(_patches.popitem()[1])


in_each_child(_remove_all)
