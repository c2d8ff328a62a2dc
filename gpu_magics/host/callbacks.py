"""Marks our functions that are called in the middle of the user's code, where they need special care."""

from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_hooks: list[CodeType] = []
_listeners: list[Callable[[CodeType], object]] = []
_cannot_raise: set[CodeType] = set()


def hook(function: Function) -> Function:
    """Keep compilers, such as torch.compile, away from this function and from all that it calls."""
    _hooks.append(function.__code__)
    for listener in _listeners:
        listener(function.__code__)
    return function


def for_each_hook(listener: Callable[[CodeType], object]) -> None:
    """Call `listener` for each hook, now and when more are defined."""
    _listeners.append(listener)
    for code in _hooks:
        listener(code)


def cannot_raise(function: Function) -> Function:
    """Mark a hook whose exceptions Python discards, such as a ctypes callback. Ctrl-C waits for its end."""
    _cannot_raise.add(function.__code__)
    return hook(function)


def exception_would_be_lost(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code not in _cannot_raise:
        frame = frame.f_back
    return frame is not None
