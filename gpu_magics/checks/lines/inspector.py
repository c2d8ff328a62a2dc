"""The checks that run between two lines, and the account of what they covered."""

from collections import Counter
from contextlib import ExitStack
from time import perf_counter
from types import FrameType
from typing import TYPE_CHECKING

from gpu_magics.checks.check_report import CheckReport
from gpu_magics.checks.guard import guard
from gpu_magics.checks.lines.bytecode import Outline
from gpu_magics.checks.lines.failed_calls import Line, LineTrace, library_of, placed
from gpu_magics.checks.status import pending
from gpu_magics.checks.status.check import named_devices, with_memory
from gpu_magics.checks.values.arrays_in_scope import NamedArrays
from gpu_magics.cuda.cupti.captures import open_captures
from gpu_magics.cuda.cupti.trace import Trace, own_work
from gpu_magics.cuda.driver.contexts import Context, contexts_in_use
from gpu_magics.cuda.error import CudaError, error_for
from gpu_magics.display.units import counted, listing
from gpu_magics.errors import Unavailable
from gpu_magics.sync import gate

if TYPE_CHECKING:
    from gpu_magics.checks.guard.guard_bytes import Guards
    from gpu_magics.checks.values.nonfinite import NonFiniteWatch

# Between lines that have often proved short there is only a bare sync, so that a tight loop stays fast.
_VISITS_UNTIL_ROUTINE = 10
_SHORT_SECONDS = 0.002
_FULL_LOOK_EVERY = 0.02


class Inspector:
    def __init__(self, outermost: FrameType | None, *, nan: bool, inf: bool, guarded: bool) -> None:
        self.no_gpu = pending.why_nothing_to_check()
        self.trace: LineTrace | None = None
        self.lost = False
        self._no_trace = ""
        self._captures: set[int] = set()
        self._contexts: list[Context] = []
        self._skipped: set[Line] = set()  # lines that ended during a capture
        self._short_visits: Counter[Line] = Counter()
        self._routine: set[Line | None] = set()
        self._full_look_due = 0.0
        self._named = NamedArrays(outermost, host=bool(self.no_gpu))
        self._bare: list[str] = []  # the arrays that had no guard at the last look
        self._bare_and_read: dict[str, None] = {}
        self._guards: Guards | None = None
        self._values: NonFiniteWatch | None = None
        if (guarded or guard.is_on()) and not self.no_gpu:
            from gpu_magics.checks.guard.guard_bytes import GUARDS

            self._guards, self._missed_before = GUARDS, GUARDS.missed
        if nan or inf:
            from gpu_magics.checks.values import nonfinite

            self._values = nonfinite.NonFiniteWatch(nan=nan, inf=inf)

    def start(self, stack: ExitStack) -> None:
        if self.no_gpu:
            return
        if self._guards:
            stack.enter_context(guard.guarding())
        try:
            trace = stack.enter_context(Trace(all_calls=True))
            self._captures = stack.enter_context(open_captures(trace))
            self.trace = LineTrace(trace)
        except Unavailable as reason:
            self._no_trace = str(reason)

    def after_line(
        self, line: Line | None, code: Outline | None, frame: FrameType | None, upcoming: Line | None
    ) -> list[CudaError]:
        """The faults of `line`, which has just run. `frame` goes on to `upcoming`, unless the block ends."""
        try:
            began = perf_counter()
            routine = began < self._full_look_due and line in self._routine and upcoming in self._routine
            if routine and gate.wait_again(self._contexts, self._captures):
                if perf_counter() - began > _SHORT_SECONDS:
                    self._routine.discard(line)
                return []
            with own_work():
                return self._full_look(line, code, frame, last=upcoming is None)
        except CudaError as fault:
            return [self.explained(pending.as_runtime_error(fault), line)]

    def explained(self, error: CudaError, line: Line | None) -> CudaError:
        """Give a fault that surfaced after `line` its place and its kernel."""
        self.lost = error.fatal
        kernels = self.trace.last_kernels() if self.trace and error.fatal else []
        if len(kernels) == 1:
            error.kernel = kernels[0]
        elif kernels:
            error.details.insert(0, f"The kernel is one of those that the line ran: {listing(kernels, 6)}.")
        return placed(error, line)

    def _full_look(
        self, line: Line | None, code: Outline | None, frame: FrameType | None, *, last: bool
    ) -> list[CudaError]:
        began, self._full_look_due = perf_counter(), 0.0
        errors = []
        if not self.no_gpu:
            self._contexts = contexts_in_use()
            if self._captures or not (pending.wait if last else gate.wait_for)(self._contexts):
                self._skipped.update([line] if line else [])
                return []
            short = perf_counter() - began < _SHORT_SECONDS
            errors += self._swallowed(line) if line else []
            if line and short and self.trace and self._contexts and not (self._guards or self._values):
                self._short_visits[line] += 1
                if self._short_visits[line] >= _VISITS_UNTIL_ROUTINE:
                    self._routine.add(line)
            if self.trace and not self.trace.shared:  # a profile must be told which waits are ours
                self._full_look_due = perf_counter() + _FULL_LOOK_EVERY
        if self._guards or self._values:
            errors += [placed(error, line) for error in self._look_at_arrays(line, code, frame) if error]
        return errors

    def _swallowed(self, line: Line | None) -> list[CudaError]:
        if self.trace is None:
            error = pending.last_error(search=False) if self._contexts else None
            return [placed(with_memory(error), line)] if error else []
        errors = []
        for where, call in self.trace.swallowed():
            error = error_for(call.result, library_of(call.name), call=call.name)
            error.details.insert(
                0, "Nothing raised this failure. It is recoverable: the context still works."
            )
            errors.append(placed(with_memory(error), where))
        if errors:
            pending.last_error()  # or the next library to ask would take it for its own
        return errors

    def _look_at_arrays(
        self, line: Line | None, code: Outline | None, frame: FrameType | None
    ) -> list[CudaError | None]:
        arrays = self._named.find(frame)
        errors = [self._values.after_line(arrays, code, line[1])] if self._values and line else []
        arrays += self._named.learn(frame)
        if self._values:
            self._values.baseline(arrays)
        if self._guards:
            errors.insert(0, self._guards.overrun(lambda: arrays))
            bare = [
                each.name for each in arrays if each.facts.allocations[0].address not in self._guards.live
            ]
            # What a rerun cell replaces without reading it was never at risk.
            read = code.words.get(line[1], ()) if code and line else ()
            holders = self._named.holders
            self._bare_and_read |= {name: None for name in self._bare if holders[name].intersection(read)}
            self._bare = bare
        return errors

    def describe(self, report: CheckReport) -> None:
        """Say what was checked, and whatever keeps that from meaning "clean"."""
        sought = " or ".join(self._values.kinds).replace("Inf", "inf") if self._values else ""
        scanned = len(self._values.scanned) if self._values else 0
        unguarded = list(self._bare_and_read | dict.fromkeys(self._bare))
        if self.no_gpu and sought:
            report._say(f"No new {sought} in {counted(scanned, 'NumPy array')} on the host.", self.no_gpu)
        elif self.no_gpu or not self._contexts:
            report._say("Nothing to check.", self.no_gpu or "The code did not use a GPU.")
        else:
            clean = ["No CUDA error", *(["no overrun"] if self._guards and not unguarded else [])]
            clean += [f"no new {sought} in {counted(scanned, 'array')}"] if sought else []
            detail = f"Waited for {named_devices(self._contexts)} after each line."
            report._say(f"{', '.join(clean)}.", detail, "good")
        if unguarded:
            has, it = ("has", "it") if len(unguarded) == 1 else ("have", "them")
            advice = "Only CuPy arrays made in the cell, or after `%cudacheck --guard on`, have one."
            summary = f"{listing(unguarded, 4)} {has} no guard, so an overrun of {it} would not show."
            report._say(summary, f"{report.summary} {advice}", "warning")
        report.notes += self._limits(sought)

    def _limits(self, sought: str) -> list[str]:
        notes = []
        if self._no_trace:
            notes.append(
                f"Failed calls inside a library with a static runtime were not seen. {self._no_trace}"
            )
        if self.trace and self.trace.incomplete:
            notes.append("One line made more calls than a trace holds, so some failed calls may be missing.")
        if self._skipped:
            notes.append(f"{counted(len(self._skipped), 'line')} ended during a graph capture, with no wait.")
        if not self._named.complete:
            notes.append("The search for arrays reached its time limit, so some were not looked at.")
        if self._values and self._values.held_before:
            notes.append(f"Already held {sought} beforehand: {listing(sorted(self._values.held_before), 4)}.")
        if self._values and self._values.skipped:
            notes.append(f"Not dense, so not looked at: {listing(sorted(self._values.skipped), 4)}.")
        if self._guards:
            missed = self._guards.missed - self._missed_before
            notes += [
                f"{counted(missed, 'temporary', 'temporaries')} went unchecked, to save memory."
            ] * bool(missed)
            notes.append(guard.LIMITS)
        return notes
