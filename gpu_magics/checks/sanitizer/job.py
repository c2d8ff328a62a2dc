"""The files through which the notebook and the child process communicate."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gpu_magics.host import notebook
from gpu_magics.host.notebook import Place

JOB, VARIABLES, LOG, EVENTS, STDOUT, STDERR = "job", "variables", "log", "events", "stdout", "stderr"
RUNNING = "running"  # names the running line of code, and survives a crash
SETUP_FILE = "<setup>"
_MAX_SHOWN_BYTES = 100_000


class Job(NamedTuple):
    file: str
    sources: dict[str, str]  # by file name: the code, the set-up, and the cells that define its functions
    submodules: list[str]
    import_path: list[str]
    device: int | None
    compilers: list[str]  # modules to import and prepare first
    keeps_pools: bool
    differences: list[str]  # what the child lacks of this process's state, a sentence each


@dataclass
class Outcome:
    stage: str = "start"  # the last that the child reached: then "variable", "setup", "code" and "done"
    variable: str = ""  # the last that it began to load
    raised: str = ""
    place: Place | None = None  # where it raised, or else the last line that started
    marks: list[tuple[int, Place | None]] = field(default_factory=list)  # the log's length after a line

    @classmethod
    def read(cls, folder: Path) -> "Outcome":
        outcome = cls(place=_place(json.loads(read_all(folder / RUNNING).partition(b"\n")[0] or b"null")))
        # Each event is a JSON list on a line. One that was cut short has no newline.
        for event in map(json.loads, read_all(folder / EVENTS).split(b"\n")[:-1]):
            match event:
                case ["mark", length, line]:
                    outcome.marks.append((length, _place(line)))
                case ["raised", text, line]:
                    outcome.raised, outcome.place = text, _place(line)
                case ["variable", name]:
                    outcome.stage, outcome.variable = "variable", name
                case [stage]:
                    outcome.stage = stage
        return outcome

    def place_at(self, offset: int) -> Place | None:
        """Return the line that was running when the log reached `offset`."""
        return next((place for length, place in self.marks if offset < length), self.place)


def _place(line: tuple[str, int] | None) -> Place | None:
    return line and notebook.current().place(*line)


def kernel_source(folder: Path, file: str) -> Path:
    """Return the path at which the child saves a kernel's source."""
    return folder / Path(file).name


def read_all(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def read_start(file: Path) -> str:
    if not file.exists():
        return ""
    with file.open("rb") as opened:
        text = opened.read(_MAX_SHOWN_BYTES).decode(errors="replace")
    left_out = file.stat().st_size - _MAX_SHOWN_BYTES
    return f"{text}\n[and {left_out:,} more bytes]\n" if left_out > 0 else text
