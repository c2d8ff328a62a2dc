"""What our widgets share: showing themselves where there is a page and where there is none, and closing."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

import anywidget

from gpu_magics import notebook
from gpu_magics.display.blocks import Displayable

_FOLDER = Path(__file__).parent
_RELATIVE_IMPORT = re.compile(r'^import [^;]*? from "\.[^"]*";\n', re.MULTILINE)


def script(*files: str) -> str:
    """Files of this folder as one text. A widget is one module, so imports among them are dropped."""
    return "\n".join(_RELATIVE_IMPORT.sub("", (_FOLDER / file).read_text("utf-8")) for file in files)


class NotebookWidget(Displayable, anywidget.AnyWidget):
    """A widget whose `_blocks` stand in for it where there is no page, and once it is closed."""

    _open: ClassVar[list["NotebookWidget"]] = []
    _closed = True  # ipywidgets also closes a widget whose __init__ refused its arguments

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        self._notebook = notebook.current()
        self._updaters: list[Callable[[dict[str, object]], None]] = []
        self._cleanup = ExitStack()
        self._cleanup.callback(self._notebook.closing.subscribe(lambda _: self.close()))
        self.on_msg(lambda _widget, message, _buffers: self._answer(message))

        cell = self._notebook.running
        self._cell = cell and cell._replace(error=None)
        # Running a cell again has wiped its old output, and would leave that output's model behind.
        for other in list(self._open):
            if cell and other._cell and other._cell.source == cell.source and other._cell != cell:
                other.close()
        self._open.append(self)
        self._cleanup.callback(self._open.remove, self)
        self._closed = False

    def close(self) -> None:
        """Stop, and leave a static picture in the notebook."""
        if self._closed:
            return
        self._closed = True
        self._cleanup.close()
        self._show_static()
        self._close_model()

    def _answer(self, message: dict[str, Any]) -> None:
        """Handle a message from the page. It may arrive on any thread, also while a cell runs."""
        raise NotImplementedError

    def _close_model(self) -> None:
        self.layout.close()
        super().close()

    def _show_static(self) -> None:
        if self._updaters:
            bundle = self._static_bundle()
            for update in self._updaters:
                update(bundle)

    def _static_bundle(self) -> dict[str, object]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        live = not self._closed and self._notebook.front_end() in ("page", "unknown")
        widget = super()._repr_mimebundle_() if live else None
        data, metadata = widget or ({}, {})
        return {**data, **self._static_bundle()}, metadata

    def _ipython_display_(self) -> None:
        if self._notebook.front_end() == "unknown":
            raise NotImplementedError  # the extension is not loaded; IPython goes on to _repr_mimebundle_
        self._updaters.append(self._notebook.show(NotebookWidget._repr_mimebundle_(self)[0]))
