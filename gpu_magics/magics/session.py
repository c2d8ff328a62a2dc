"""One loading of the extension into a shell, and everything that unloading must undo."""

from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from IPython.core.magic import needs_local_scope, no_var_expand

from gpu_magics.host import notebook
from gpu_magics.magics.call import Magic, invoke
from gpu_magics.magics.ipython_notebook import IPythonNotebook
from gpu_magics.magics.runner import prepare_call
from gpu_magics.magics.settings import GpuMagics


class Session:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.settings = GpuMagics(parent=shell)
        self.notebook = IPythonNotebook(shell)
        self.cleanup = ExitStack()
        self._cell_magics: set[str] = set()

        notebook.use(self.notebook)
        self.cleanup.callback(notebook.use, None)
        self._append(shell.configurables, self.settings)
        self._append(shell.input_transformers_post, partial(prepare_call, shell, self._cell_magics))
        for event, hook in (
            ("pre_run_cell", self.notebook.start_cell),
            ("post_run_cell", self.notebook.end_cell),
        ):
            shell.events.register(event, hook)
            self.cleanup.callback(shell.events.unregister, event, hook)

    def register(self, magic: Magic) -> None:
        def function(line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> object:
            return invoke(self, magic, line, cell, local_ns)

        function.__doc__ = magic.flags.format_help()
        function.__name__ = function.__qualname__ = magic.name
        for kind in ("line", "cell") if magic.cell else ("line",):
            table = self.shell.magics_manager.magics[kind]
            if magic.name in table:
                self.cleanup.callback(table.update, {magic.name: table[magic.name]})
            self.cleanup.callback(table.pop, magic.name, None)
            self.shell.register_magic_function(no_var_expand(needs_local_scope(function)), kind, magic.name)
        if magic.cell:
            self._cell_magics.add(magic.name)
        self._complete_flags(magic)
        if magic.install:
            magic.install(self)

    def close(self) -> None:
        with self.cleanup:
            self.notebook.closing.emit(None)

    def _complete_flags(self, magic: Magic) -> None:
        def complete(shell: object, event: Any) -> list[str] | None:
            return magic.flags.completions(event.text_until_cursor) or None

        for key in f"%{magic.name}", f"%%{magic.name}":
            self.shell.set_hook("complete_command", complete, str_key=key)
            self.cleanup.callback(self.shell.strdispatchers["complete_command"].strs.pop, key, None)

    def _append(self, shells_list: list[Any], item: object) -> None:
        def remove() -> None:
            with suppress(ValueError):
                shells_list.remove(item)

        shells_list.append(item)
        self.cleanup.callback(remove)
