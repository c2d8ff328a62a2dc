import pytest

from tests.gallery.programs import PROGRAMS, stencil, transpose
from tests.gallery.under_every_magic import UnderEveryMagic

pytestmark = pytest.mark.gpu
SMALL = [stencil(size=256), *(transpose(kind, size=256) for kind in ("naive", "tiled", "padded"))]


class TestKernels(UnderEveryMagic):
    names = ("stencil", "transpose_naive", "transpose_tiled", "transpose_padded")

    def test_one_launch_is_not_blamed_on_the_host(self, visit):
        step = visit["%%cudatime --profile"]
        assert step.figures["verdict"] in (None, "GPU-bound"), step.reply.text


def test_busy_time_of_many_short_blocks_agrees_with_events_around_a_graph(kernel):
    program = PROGRAMS["stencil"]
    kernel.run(program.setup)
    kernel.run(f"""
        import gpu_magics
        from tests.gallery.oracles import seconds_in_a_graph
        def launch():
            {program.cell}
        # So few launches fit in one turn on a shared GPU.
        by_events = seconds_in_a_graph(launch, launches=4, repeats=50)
        found = gpu_magics.benchmark(launch, runs=60)
    """)
    ours, theirs = kernel.get("(float(found.busy), by_events)")
    # A trace of concurrent kernels reads 7% high here. The benchmarks hold an idle GPU to 1%.
    assert ours == pytest.approx(theirs, rel=0.04), f"busy is {ours} s, and events give {theirs} s"


@pytest.mark.parametrize("program", SMALL, ids=lambda program: program.name)
def test_the_sanitizer_gives_the_plain_result_and_changes_nothing_here(kernel, program):
    cell = f"{program.cell}\nprint({program.result})"
    kernel.run(program.setup)
    plain = kernel.run(cell)
    kernel.run(program.reset)
    sanitized = kernel.run(f"%%cudacheck --sanitize\n{cell}")
    assert "memcheck found nothing" in sanitized.text
    assert sanitized.stdout == plain.stdout
    assert kernel.get("int(cp.count_nonzero(out))") == 0
