"""The one way to follow the user's code line by line.

Followers nest, and share the interpreter with a debugger or coverage. Python 3.12 and later use
`sys.monitoring`, which costs nothing inside libraries; 3.11 chains onto `sys.settrace`.
"""

import sys
import threading
from collections.abc import Callable
from opcode import opmap
from types import CodeType, FrameType
from typing import Any

from gpu_magics.errors import Unavailable
from gpu_magics.host import notebook

OnMove = Callable[[str, int], None]

_followers: dict[int, tuple[OnMove, ...]] = {}  # by thread, innermost first
_lock = threading.Lock()


class follow_lines:
    """Calls `on_move(file, line)` whenever this thread is about to work on another line of the user's code.

    That is when a line starts, and when a function of the user's returns or yields into the line that called
    it. So all that happens between two calls belongs to the line given by the first. The last line ends with
    the block, without a call. An exception from `on_move` is raised in the user's code, before the new line.
    """

    def __init__(self, on_move: OnMove) -> None:
        self._on_move = on_move

    def __enter__(self) -> None:
        self._thread = threading.get_ident()
        with _lock:
            outer = _followers.get(self._thread, ())
            if not outer:
                _hook.attach(sys._getframe(1))
            _followers[self._thread] = (self._on_move, *outer)

    def __exit__(self, *exception: object) -> None:
        with _lock:
            remaining = list(_followers.pop(self._thread))
            remaining.remove(self._on_move)
            if remaining:
                _followers[self._thread] = tuple(remaining)
            else:
                _hook.detach()


def _move_to(frame: FrameType | None) -> None:
    if frame is not None:
        for on_move in _followers.get(threading.get_ident(), ()):
            on_move(frame.f_code.co_filename, frame.f_lineno)


def _user_frames(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame := notebook.current().user_frame(frame):
        frames.append(frame)
        frame = frame.f_back
    return frames


if sys.version_info >= (3, 12):
    _EVENTS = sys.monitoring.events
    _UNRESERVED_TOOLS = (4, 3)  # the others are for debuggers, coverage, profilers and optimisers

    class _Hook:
        """One monitoring tool for all threads, with line events on the user's code objects only."""

        def __init__(self) -> None:
            self._tool = 0
            self._watched: dict[int, CodeType] = {}
            self._callbacks: dict[int, Callable[..., object]] = {
                _EVENTS.PY_START: self._on_start,
                _EVENTS.PY_RESUME: self._on_resume,
                _EVENTS.LINE: self._on_line,
                _EVENTS.PY_RETURN: self._on_leave,
                _EVENTS.PY_YIELD: self._on_leave,
            }

        def attach(self, frame: FrameType) -> None:
            if not _followers:
                free = [tool for tool in _UNRESERVED_TOOLS if sys.monitoring.get_tool(tool) is None]
                if not free:
                    holders = " and ".join(str(sys.monitoring.get_tool(tool)) for tool in _UNRESERVED_TOOLS)
                    raise Unavailable(f"cannot follow lines while {holders} hold sys.monitoring; stop one")
                self._tool = free[0]
                sys.monitoring.use_tool_id(self._tool, "gpu_magics")
                for event, callback in self._callbacks.items():
                    sys.monitoring.register_callback(self._tool, event, callback)
                sys.monitoring.set_events(self._tool, _EVENTS.PY_START | _EVENTS.PY_RESUME)
            for running in _user_frames(frame):
                self._watch(running.f_code)

        def detach(self) -> None:
            if _followers:
                return
            sys.monitoring.set_events(self._tool, 0)
            while self._watched:
                sys.monitoring.set_local_events(self._tool, self._watched.popitem()[1], 0)
            for event in self._callbacks:
                sys.monitoring.register_callback(self._tool, event, None)
            sys.monitoring.free_tool_id(self._tool)

        def _watch(self, code: CodeType) -> None:
            self._watched[id(code)] = code
            events = _EVENTS.LINE | _EVENTS.PY_RETURN | _EVENTS.PY_YIELD
            sys.monitoring.set_local_events(self._tool, code, events)

        def _on_start(self, code: CodeType, offset: int) -> object:
            if id(code) not in self._watched:
                if not notebook.current().is_user_code(code.co_filename):
                    return sys.monitoring.DISABLE
                if threading.get_ident() in _followers:
                    self._watch(code)
            return None

        def _on_resume(self, code: CodeType, offset: int) -> object:
            verdict = self._on_start(code, offset)
            if verdict is None:
                _move_to(sys._getframe(1))
            return verdict

        @staticmethod
        def _on_line(code: CodeType, line: int) -> None:
            for on_move in _followers.get(threading.get_ident(), ()):
                on_move(code.co_filename, line)

        @staticmethod
        def _on_leave(code: CodeType, offset: int, value: object) -> None:
            _move_to(notebook.current().user_frame(sys._getframe(1).f_back))

else:
    _Tracer = Callable[[FrameType, Any, Any], Any]
    _RETURNS = (opmap["RETURN_VALUE"], opmap["YIELD_VALUE"])  # unwinding is a "return" event too

    class _FrameTracer:
        """Follows one frame of the user's, and passes its events on to the tracer that was there first."""

        def __init__(self, theirs: _Tracer | None) -> None:
            self.theirs = theirs

        def __call__(self, frame: FrameType, event: str, argument: object) -> "_FrameTracer":
            if self.theirs is not None:
                self.theirs = self.theirs(frame, event, argument) or self.theirs
            if event == "line":
                _move_to(frame)
            elif event == "return" and frame.f_code.co_code[frame.f_lasti] in _RETURNS:
                _move_to(notebook.current().user_frame(frame.f_back))
            return self

    class _Hook(threading.local):
        """This thread's trace function, in front of a debugger's or coverage's."""

        def attach(self, frame: FrameType) -> None:
            self._theirs: _Tracer | None = sys.gettrace()
            self._is_user_code = notebook.current().is_user_code
            self._ours: _Tracer = self._on_call
            for running in _user_frames(frame):
                running.f_trace = _FrameTracer(running.f_trace)
            sys.settrace(self._ours)

        def detach(self) -> None:
            # Python clears the trace function when it raises. Any other is a debugger that came in since.
            if sys.gettrace() in (self._ours, None):
                sys.settrace(self._theirs)
            for running in _user_frames(sys._getframe()):
                if isinstance(running.f_trace, _FrameTracer):
                    running.f_trace = running.f_trace.theirs

        def _on_call(self, frame: FrameType, event: str, argument: object) -> _Tracer | None:
            theirs: _Tracer | None = None
            if self._theirs is not None:
                theirs = self._theirs(frame, event, argument)
                # Coverage's C tracer reinstalls itself on every call; a debugger may swap or remove itself.
                if (installed := sys.gettrace()) is not self._ours:
                    self._theirs = installed
                    sys.settrace(self._ours)
            if not self._is_user_code(frame.f_code.co_filename):
                return theirs
            if frame.f_lineno > frame.f_code.co_firstlineno or frame.f_code.co_name == "<genexpr>":
                _move_to(frame)  # a generator resumes in the middle of a line
            return _FrameTracer(theirs)


_hook = _Hook()
