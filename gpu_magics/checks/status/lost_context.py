"""The panel that is shown when a CUDA context has been lost."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpu_magics.cuda.statuses import explain
from gpu_magics.display.blocks import Block, Displayable, Headline, Note
from gpu_magics.display.units import listing
from gpu_magics.variables.search import find_arrays


@dataclass(frozen=True, repr=False)
class LostContext(Displayable):
    name: str
    lost: list[str]  # the variables that hold device arrays
    line_is_known: bool

    def _blocks(self) -> Iterator[Block]:
        yield Headline(
            f"The CUDA context is lost ({self.name}): restart the kernel.",
            "Until then every GPU call in this process fails.",
            "bad",
        )
        gone = f"The GPU data in {listing(self.lost, 6)}" if self.lost else "Data on the GPU"
        yield Note(f"Host variables can still be saved, with `pickle` or `np.save`. {gone} cannot be read.")
        if self.line_is_known:
            yield Note(
                "To try it again without losing the context, run the cell under `%%cudacheck --sanitize`."
            )
        else:
            yield Note(
                "The fault may lie in an earlier line or cell. After the restart, `%%cudacheck` at the top "
                "of a cell finds the line, and `%cudacheck --auto on` finds the cell."
            )


def lost_context(status: int, *, line_is_known: bool) -> LostContext:
    search = find_arrays(seconds=0.2)
    on_device = (found for found in search.arrays if found.facts.allocations[0].device is not None)
    holders = sorted({holder for found in on_device for holder in found.holders})
    return LostContext(explain(status).name, [search.roots[holder] for holder in holders], line_is_known)
