"""Following a block line by line, and raising a GPU fault at the line whose work caused it."""

import sys
from contextlib import ExitStack
from types import CodeType, FrameType, TracebackType

from gpu_magics.checks.check_report import CheckReport
from gpu_magics.checks.lines.bytecode import Outline, outline
from gpu_magics.checks.lines.failed_calls import Line
from gpu_magics.checks.lines.inspector import Inspector
from gpu_magics.checks.status.check import device_report
from gpu_magics.checks.status.pending import speaks_of_cuda
from gpu_magics.cuda.cupti.trace import own_work
from gpu_magics.cuda.error import CudaError
from gpu_magics.host import notebook
from gpu_magics.scopes.lines import follow_lines

MOST_ERRORS = 20


class checked:
    """`with checked():` waits for the GPU after each line, and raises a `CudaError` at the line at fault.

    It finds kernel faults, and failed CUDA calls that a library did not raise. `nan` and `inf` also stop at
    the line after which a device array that the code names newly holds NaN or infinity. `guard` puts guard
    bytes round new CuPy arrays, and stops at a write into them. With `raises=False` the block runs on, and
    the faults are in the `CheckReport` that `as` gives, which also says what could not be checked.
    """

    def __init__(
        self, nan: bool = False, inf: bool = False, guard: bool = False, *, raises: bool = True
    ) -> None:
        self._nan, self._inf, self._guard, self._raises = nan, inf, guard, raises

    def __enter__(self) -> CheckReport:
        self._user_frame = notebook.current().user_frame
        frame = self._user_frame(sys._getframe(1))
        self._report = CheckReport()
        self._inspector = Inspector(frame, nan=self._nan, inf=self._inf, guarded=self._guard)
        self._line: Line | None = None
        self._outline: Outline | None = None
        self._outlines: dict[int, tuple[CodeType, Outline]] = {}  # hashing code is slow
        self._around = self._last_handled = sys.exception()
        self._thrown = False
        with own_work():
            self._set_aside_earlier_error()
        with ExitStack() as stack:
            if not self._inspector.lost:
                self._inspector.start(stack)
                self._check(frame, None)
                if frame is not None:
                    self._begin((frame.f_code.co_filename, frame.f_lineno), outline(frame.f_code))
                stack.enter_context(follow_lines(self._on_move))
            self._stack = stack.pop_all()
        return self._report

    def __exit__(self, kind: object, raised: BaseException | None, traceback: TracebackType | None) -> None:
        report, inspector = self._report, self._inspector
        try:
            with self._stack:
                if raised is not None and inspector.trace:
                    inspector.trace.line_raised()
                if raised is None or _is_from_cuda(raised):
                    self._check(self._user_frame(sys._getframe(1)), None)
        finally:
            inspector.describe(report)
            del (
                self._inspector,
                self._outlines,
                self._around,
                self._last_handled,
            )  # they hold the user's frames
        if raised is not None and not report.errors:
            report._say(f"Stopped by {type(raised).__name__}.", "No fault was found in the lines before it.")
        if not self._raises or (error := report.error) is None:
            return
        if raised is error:
            error.__traceback__ = _ending_at(error, traceback)
        elif raised is None:
            raise error
        elif _is_from_cuda(raised) and error.fatal:
            raise error.with_traceback(_ending_at(error, traceback)) from raised

    def _set_aside_earlier_error(self) -> None:
        if (error := device_report().error) is None:
            return
        if not error.fatal:
            self._report.notes.append(
                f"From before this code, and now cleared: {error._title()}: {error.description}."
            )
            return
        outcome = "did not run" if self._raises else "ran unchecked"
        error.details[0] = f"It was already pending, so it is not from this code, which {outcome}."
        if self._raises:
            raise error
        self._report.errors.append(error)
        self._inspector.lost = True

    def _on_move(self, file: str, number: int) -> None:
        frame = self._user_frame(sys._getframe(2))  # the nearest is the follower's
        if frame is None or self._thrown:
            return
        if (known := self._outlines.get(id(frame.f_code))) is None:
            known = self._outlines[id(frame.f_code)] = frame.f_code, outline(frame.f_code)
        code, handled = known[1], sys.exception()
        if handled is not self._last_handled or frame.f_lasti in code.handler_starts:
            self._last_handled = handled
            if self._inspector.trace and (
                handled is not self._around or frame.f_lasti in code.handler_starts
            ):
                self._inspector.trace.line_raised()
        if frame.f_lasti in code.with_exits:
            return
        line = file, number
        self._check(frame, line)
        if self._raises and self._report.errors:
            error = self._report.errors[0]
            # Clean-up runs first, as it would had the line at fault raised by itself.
            if handled is self._around and frame.f_lineno not in code.cleanup_lines:
                self._thrown = True
                raise error
            if error.fatal and handled is not None and _is_from_cuda(handled):
                error.__cause__ = error.__cause__ or handled
        if (self._nan or self._inf) and line != (frame.f_code.co_filename, frame.f_lineno):  # it is returning
            code = outline(caller.f_code) if (caller := self._user_frame(frame.f_back)) else code
        self._begin(line, code)

    def _begin(self, line: Line, code: Outline) -> None:
        self._line, self._outline = line, code
        if self._inspector.trace:
            self._inspector.trace.begin(line)

    def _check(self, frame: FrameType | None, upcoming: Line | None) -> None:
        errors = self._report.errors
        if self._inspector.lost or (errors and self._raises):
            return
        for error in self._inspector.after_line(self._line, self._outline, frame, upcoming):
            new = all((error.name, error.place) != (known.name, known.place) for known in errors)
            if new and (len(errors) < MOST_ERRORS or error.fatal):
                errors.append(error)


def _is_from_cuda(error: BaseException) -> bool:
    if isinstance(error, CudaError) or not isinstance(error, Exception):
        return False
    return speaks_of_cuda(f"{type(error).__name__} {error}")


def _ending_at(error: CudaError, traceback: TracebackType | None) -> TracebackType | None:
    """The error was raised on the way to the next line. Make its traceback end at the line at fault."""
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    while entries and not _has_line(entries[-1].tb_frame.f_code, error):
        entries.pop()
    if not entries or error.line is None:
        return error.__traceback__
    frame = entries.pop().tb_frame
    offset = next(start for start, _, line in frame.f_code.co_lines() if line == error.line)
    traceback = TracebackType(None, frame, offset, error.line)
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _has_line(code: CodeType, error: CudaError) -> bool:
    return code.co_filename == error.file and any(line == error.line for _, _, line in code.co_lines())
