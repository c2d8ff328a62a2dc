"""What the notebook and the child tell each other, through the files of one folder."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

Line = tuple[str, int]

JOB, VARIABLES, LOG, EVENTS, STDOUT, STDERR = "job", "variables", "log", "events", "stdout", "stderr"
RUNNING = "running"  # its first line is the line of code that runs, so that it outlasts an abort
SETUP_FILE = "<setup>"


class Job(NamedTuple):
    file: str
    sources: dict[str, str]  # by file name: the code's own, the set-up's, and its functions' cells
    submodules: list[str]
    import_path: list[str]
    device: int | None  # the current one
    numba: bool
    keeps_pools: bool


@dataclass
class Outcome:
    stage: str = "start"  # what the child did last: then "variable", "setup", "code" and "done"
    variable: str = ""  # the last that it began to unpack
    raised: str = ""
    line: Line | None = None  # where it raised, or else the last that started
    marks: list[tuple[int, Line | None]] = field(default_factory=list)  # the log's length after a line

    @classmethod
    def read(cls, events: str, running: str) -> "Outcome":
        """From the child's events, a JSON list to a line."""
        outcome = cls(line=tuple(json.loads(running.partition("\n")[0])) if running else None)
        for event in map(json.loads, events.split("\n")[:-1]):  # one that was cut short has no newline
            match event:
                case ["mark", length, line]:
                    outcome.marks.append((length, line and tuple(line)))
                case ["raised", text, line]:
                    outcome.raised, outcome.line = text, line and tuple(line)
                case ["variable", name]:
                    outcome.stage, outcome.variable = "variable", name
                case [stage]:
                    outcome.stage = stage
        return outcome

    def line_at(self, offset: int) -> Line | None:
        """The line that was running when the log reached `offset`."""
        return next((line for length, line in self.marks if offset < length), self.line)


def kernel_source(folder: Path, file: str) -> Path:
    """Where the child keeps the source of a kernel that CuPy compiled."""
    return folder / Path(file).name
