"""How we turn down a request: with one line that says what is wrong and what to do."""

from traceback import walk_tb


class Explained(Exception):
    """An error whose message tells the whole story, so our own frames are left out of its traceback."""


class Refusal(Explained):
    """Raised before any work starts. Each kind is also the built-in error that a caller would catch."""

    def _render_traceback_(self) -> list[str]:
        builtin = type(self).__bases__[-1].__name__
        callers = [
            f" (in {frame.f_code.co_name}, line {line})"
            for frame, line in walk_tb(self.__traceback__)
            if frame.f_globals.get("__name__") == "__main__" and frame.f_code.co_name.isidentifier()
        ]
        return [f"{builtin}: {self}{callers[-1] if callers else ''}"]


class BadValue(Refusal, ValueError):
    """An argument has a value that we cannot use."""


class BadType(Refusal, TypeError):
    """An argument is the wrong kind of thing."""


class TooLarge(Refusal, MemoryError):
    """The result would not fit in memory."""

    __new__ = Exception.__new__  # type: ignore[assignment]  # Dask cannot unpickle it with MemoryError's


class Unavailable(Refusal, RuntimeError):
    """This machine, or this moment, does not allow it: no GPU, a missing extra, a graph capture."""


def require_bool(on: object) -> bool:
    if on not in (True, False):  # "off" would count as true
        raise BadType(f"pass True or False, not {on!r}")
    return bool(on)
