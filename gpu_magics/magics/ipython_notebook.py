"""The `Notebook` interface, implemented for IPython."""

import linecache
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from IPython.display import display

from gpu_magics.host.notebook import CellRun, FrontEnd, HiddenRoot, MimeBundle, Notebook
from gpu_magics.magics import ipython_references


class IPythonNotebook(Notebook):
    def __init__(self, shell: Any) -> None:
        super().__init__()
        self._shell = shell
        self._outermost: object = None
        self._bodies: dict[str, int] = {}
        # Every front end names its cells' files in its own way, but always with one prefix.
        names = [shell.compile.get_code_name(source, source, number) for number, source in enumerate("ab")]
        shared = takewhile(lambda letters: letters[0] == letters[1], zip(*names, strict=False))
        self._cell_prefix = "".join(letter for letter, _ in shared).rstrip("0123456789")

    def start_cell(self, info: Any) -> None:
        # A magic such as %%capture runs its body as a cell within the cell, and keeps it out of the history.
        if self._outermost is None or info.store_history:
            self._outermost = info
            self.running = CellRun(self._shell.displayhook.prompt_count, info.raw_cell)
            self.cell_started.emit(self.running)

    def end_cell(self, result: Any) -> None:
        if self.running is None or (result is not None and result.info is not self._outermost):
            return
        error = None if result is None else result.error_in_exec
        ended, self.running, self._outermost = self.running._replace(error=error), None, None
        self.cell_ended.emit(ended)

    def register_body(self, source: str) -> str:
        """Give the body of a magic a file name under which tracebacks and `inspect` find it."""
        number = self._shell.displayhook.prompt_count
        file: str = self._shell.compile.cache(source, number, raw_code=source)
        self._bodies[file] = number
        return file

    def front_end(self) -> FrontEnd:
        kernel = getattr(self._shell, "kernel", None)
        if kernel is None:
            return "terminal"
        # Only an interactive front end allows input().
        return "page" if getattr(kernel, "_allow_stdin", True) else "batch"

    def show(self, bundle: MimeBundle) -> Callable[[MimeBundle], None]:
        handle = display(bundle, raw=True, display_id=True)
        return lambda replacement: handle.update(replacement, raw=True)

    def is_user_code(self, file: str) -> bool:
        return file.startswith(self._cell_prefix)

    def cell_number(self, file: str) -> int | None:
        if file in self._bodies or not self.is_user_code(file):
            return self._bodies.get(file)
        source = "".join(linecache.getlines(file)).rstrip()
        history = self._shell.history_manager.input_hist_parsed
        return next((n for n in range(len(history) - 1, 0, -1) if history[n].rstrip() == source), None)

    def namespace(self) -> Mapping[str, object]:
        return ipython_references.assigned_variables(self._shell)

    def hidden_roots(self) -> Sequence[HiddenRoot]:
        return [*ipython_references.roots(self._shell), *super().hidden_roots()]

    def drop(self, roots: Sequence[HiddenRoot]) -> None:
        ipython_references.drop(self._shell, roots)
        super().drop(roots)
