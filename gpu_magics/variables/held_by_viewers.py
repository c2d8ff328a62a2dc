"""Arrays that our own viewers keep alive. Reports list them as hidden, and a release can drop them."""

from collections.abc import Callable, Sequence

from gpu_magics.host.notebook import HiddenRoot

_held: dict[object, tuple[HiddenRoot, Callable[[], object]]] = {}


def hold(name: str, value: object, on_release: Callable[[], object]) -> Callable[[], object]:
    """List `value` under `name` until the returned function is called. A release calls `on_release`."""
    token = object()
    _held[token] = HiddenRoot(name, value, "view"), on_release
    return lambda: _held.pop(token, None)


def roots() -> list[HiddenRoot]:
    return [root for root, _ in list(_held.values())]


def drop(dropped: Sequence[HiddenRoot]) -> None:
    chosen = set(map(id, dropped))
    for token, (root, on_release) in list(_held.items()):
        if id(root) in chosen:
            _held.pop(token, None)
            on_release()
