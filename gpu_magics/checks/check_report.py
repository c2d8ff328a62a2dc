"""What a check found, and what it could not see."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field

from gpu_magics.cuda.error import CudaError
from gpu_magics.display.blocks import Block, Displayable, Folded, Headline, Note, Tone, Verbatim


@dataclass(repr=False)
class CheckReport(Displayable):
    """The outcome of a check. It is true when nothing was found.

    `errors` holds a `CudaError` for each fault, and `error` the first or None. `summary` says what was
    checked, `notes` what else you should know, and `log` is compute-sanitizer's own output.
    """

    summary: str = "The check has not finished."
    detail: str = ""
    tone: Tone = "plain"
    errors: list[CudaError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    log: str = ""

    @property
    def error(self) -> CudaError | None:
        return self.errors[0] if self.errors else None

    def __bool__(self) -> bool:
        return not self.errors

    def _as_one_error(self) -> CudaError:
        """Return the first error, with the others added to its details."""
        first, *others = self.errors
        if not others:
            return first
        whole = copy(first)
        whole.details = [*first.details, *(f"Also: {other}" for other in others)]
        return whole

    def _blocks(self) -> Iterator[Block]:
        if not self.errors:
            yield Headline(self.summary, self.detail, self.tone)
        for error in self.errors:
            yield Headline(f"{error._title()}:", f"{error.description}.", "bad")
            if excerpt := error._excerpt():
                yield Verbatim(excerpt)
            yield from (Verbatim(text) if text[:1] == " " else Note(text) for text in error.details)
        yield from map(Note, self.notes)
        if self.log:
            yield Folded("compute-sanitizer's log", [Verbatim(self.log)], in_text=False)
