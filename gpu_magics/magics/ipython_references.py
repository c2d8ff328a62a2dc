"""Finds and removes the references that IPython itself keeps: old outputs and the last exception."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from gpu_magics.host.notebook import HiddenRoot

_UNDERSCORES = ("_", "__", "___")
_MISSING = object()


def assigned_variables(shell: Any) -> dict[str, object]:
    """Return the user's variables. These include `_` if the user has assigned it, as `for _ in` does."""
    set_by_ipython = shell.user_ns_hidden
    return {
        name: value
        for name, value in list(shell.user_ns.items())
        if type(name) is str
        and set_by_ipython.get(name, _MISSING) is not value
        and not (name in _UNDERSCORES and getattr(shell.displayhook, name) is value)
    }


def roots(shell: Any) -> list[HiddenRoot]:
    found = [HiddenRoot(f"Out[{number}]", value, "output") for number, value in _history(shell).items()]
    # `_7` is the same object as Out[7], so it is listed only if Out[7] was deleted.
    in_history = {id(root.value) for root in found}
    for name, value in shell.user_ns_hidden.items():
        if _is_output_name(name) and name not in _UNDERSCORES and id(value) not in in_history:
            found.append(HiddenRoot(name, value, "output"))
    for name in _UNDERSCORES:
        both = (getattr(shell.displayhook, name), shell.user_ns_hidden.get(name, ""))
        found += [HiddenRoot(name, value, "output") for value in {id(v): v for v in both}.values()]
    for owner, attribute in _error_slots(shell):
        if (value := getattr(owner, attribute, None)) is not None:
            found.append(HiddenRoot("the last exception", value, "error"))
    if (
        (last := shell.last_execution_result)
        and last.result is not None
        and id(last.result) not in in_history
    ):
        found.append(HiddenRoot("the last result", last.result, "output"))
    return found


def drop(shell: Any, dropped: Sequence[HiddenRoot]) -> None:
    """Remove IPython's references to these roots' values, and none of the user's."""
    _drop_outputs(shell, {id(root.value) for root in dropped if root.kind == "output"})
    if any(root.kind == "error" for root in dropped):
        for owner, attribute in list(_error_slots(shell)):
            if owner is sys:  # %debug tests for the attribute, not for None
                vars(sys).pop(attribute, None)
            else:
                setattr(owner, attribute, None)


def _drop_outputs(shell: Any, values: set[int]) -> None:
    assigned = assigned_variables(shell)
    history = _history(shell)
    for number in [number for number, value in history.items() if id(value) in values]:
        del history[number]
    for names in (shell.user_ns, shell.user_ns_hidden):
        for name, value in list(names.items()):
            if (
                id(value) in values
                and _is_output_name(name)
                and not (names is shell.user_ns and name in assigned)
            ):
                if name in _UNDERSCORES:
                    names[name] = ""  # IPython stops updating `_` unless its three copies agree
                else:
                    del names[name]
    for name in _UNDERSCORES:
        if id(getattr(shell.displayhook, name)) in values:
            setattr(shell.displayhook, name, "")
    if (last := shell.last_execution_result) and id(last.result) in values:
        last.result = None


def _history(shell: Any) -> dict[int, object]:
    history: dict[int, object] = shell.history_manager.output_hist
    return history


def _is_output_name(name: object) -> bool:
    return type(name) is str and (name in _UNDERSCORES or (name[:1] == "_" and name[1:].isdecimal()))


def _error_slots(shell: Any) -> Iterator[tuple[object, str]]:
    for attribute in ("last_value", "last_exc", "last_traceback", "last_type"):
        yield sys, attribute
    yield shell.InteractiveTB, "tb"
    yield shell.SyntaxTB, "last_syntax_error"
    if shell.last_execution_result:
        yield shell.last_execution_result, "error_in_exec"
