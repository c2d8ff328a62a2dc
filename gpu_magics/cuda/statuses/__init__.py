"""The statuses of ten CUDA libraries, as data. They need no GPU and no CUDA package."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from operator import index
from pathlib import Path
from typing import Any, SupportsIndex

from gpu_magics.display.blocks import Block, Displayable, Headline, Note
from gpu_magics.errors import BadType, BadValue

TITLES = {
    "runtime": "the CUDA runtime",
    "driver": "the CUDA driver",
    "cufft": "cuFFT",
    "cublas": "cuBLAS",
    "cusolver": "cuSOLVER",
    "nvptxcompiler": "nvPTXCompiler",
    "cusparse": "cuSPARSE",
    "curand": "cuRAND",
    "nvrtc": "NVRTC",
    "nvjitlink": "nvJitLink",
}
CONTEXT_LOST = "The CUDA context is lost: restart the kernel; host variables can still be saved."


@dataclass(frozen=True, repr=False)
class Status(Displayable):
    """What a status means. `causes` and `next_step` are empty for those that people rarely meet."""

    library: str
    code: int
    name: str
    description: str
    causes: str = ""
    next_step: str = ""
    fatal: bool = False  # every later CUDA call in the process fails too
    memory: bool = False  # a lack of memory is a likely cause

    @property
    def ok(self) -> bool:
        return self.name.upper().endswith("SUCCESS")

    def _blocks(self) -> Iterator[Block]:
        title = f"{self.name} ({self.code}, {TITLES[self.library]}):"
        yield Headline(
            title, f"{self.description}.", "good" if self.ok else "bad" if self.fatal else "warning"
        )
        if self.causes:
            yield Note(f"Usual causes: {self.causes}.")
            yield Note(f"Next: {self.next_step}.")
        if self.fatal:
            yield Note(f"It is fatal. {CONTEXT_LOST}")


def explain(code: SupportsIndex | str, library: str | None = None) -> Status:
    """Say what a status means: its name, description, usual causes, next step, and whether it is fatal.

    `code` is a number, an enum, or a name such as "cudaErrorIllegalAddress". A name or an enum tells its own
    library. A number is the runtime's, unless `library` is one of: driver, cufft, cublas, cusolver,
    nvptxcompiler, cusparse, curand, nvrtc, nvjitlink.
    """
    library = library and known_library(library)
    if isinstance(code, str):
        if not re.fullmatch(r"\s*-?\d{1,20}\s*", code):
            return _require_library(_named(code.strip()), library)
        code = int(code)
    if isinstance(code, bool) or not isinstance(code, SupportsIndex):
        raise BadType(f"a CUDA status is an int, an enum or a name, not {type(code).__name__}")
    return _require_library(_status(library_of(code) or library or "runtime", index(code)), library)


def known_library(library: str) -> str:
    if str(library).lower() not in TITLES:
        raise BadValue(f"unknown library {library!r}; choose from {', '.join(TITLES)}")
    return library.lower()


def library_of(code: object) -> str | None:
    """Return the library that an enum's member belongs to, by its name or else by its module's."""
    if not isinstance(name := getattr(code, "name", None), str):
        return None
    library, number = _by_name().get(name.lower(), (None, None))
    if number == code:
        return library
    module = type(code).__module__.rpartition(".")[2].lower()
    return next((library for library in TITLES if module.startswith(library)), None)


def _require_library(status: Status, library: str | None) -> Status:
    if library not in (None, status.library):
        raise BadValue(f"{status.name} is a status of {status.library}, not of {library}")
    return status


def _named(name: str) -> Status:
    if name.lower() not in _by_name():
        near = get_close_matches(name.lower(), _by_name(), n=1)
        hint = f"; did you mean {_status(*_by_name()[near[0]]).name}?" if near else ""
        raise BadValue(f"no CUDA status is called {name!r}{hint}")
    return _status(*_by_name()[name.lower()])


def _status(library: str, code: int) -> Status:
    name = _read("names")[library].get(str(code))
    if name is None:
        description = f"{TITLES[library]} has no such status, unless it is newer than this package"
        return Status(library, code, "unknown status", description)
    return Status(library, code, name, **_advice().get(name, {"description": _in_words(name)}))


def _in_words(name: str) -> str:
    rest = re.sub(r"^(cudaError|[A-Z]+_(ERROR_|STATUS_)?)", "", name)
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", rest).lower()


@cache
def _read(table: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{table}.toml").read_text(encoding="utf-8"))


@cache
def _by_name() -> dict[str, tuple[str, int]]:
    tables = _read("names").items()
    return {name.lower(): (library, int(code)) for library, table in tables for code, name in table.items()}


@cache
def _advice() -> dict[str, dict[str, Any]]:
    return {
        name: {key: value for key, value in entry.items() if key != "names"}
        for entry in _read("advice")["advice"]
        for name in entry["names"]
    }
