"""What the report and the out-of-memory panel tell the user to do."""

import pytest

from gpu_magics.host import notebook
from gpu_magics.host.notebook import HiddenRoot
from gpu_magics.libraries.base import Pool
from gpu_magics.memory.report.memory_report import memory_report
from gpu_magics.memory.report.out_of_memory import explain_out_of_memory
from tests.stand_in.library import Array
from tests.stand_in.nvml import GIB, MIB, US, card


@pytest.fixture
def full(machine, monkeypatch):
    """A 16 GiB GPU with 1 GiB free, and a notebook with these variables."""

    def fill(pools, hidden=(), **variables):
        machine.has(card(total=16 * GIB, used=15 * GIB, processes={US: 15 * GIB}))
        machine.start_cuda("GPU-aaaa", pools=pools)
        monkeypatch.setattr(notebook.current(), "namespace", lambda: variables)
        monkeypatch.setattr(notebook.current(), "hidden_roots", lambda: hidden)

    return fill


def panel(wanted):
    return repr(
        explain_out_of_memory(MemoryError(f"Out of memory allocating {wanted:,} bytes (so far: 1 bytes)."))
    )


@pytest.mark.parametrize(
    ("message", "count"),
    [
        ("Out of memory allocating 1,073,741,824 bytes (allocated so far: 512 bytes).", GIB),
        (
            "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total capacity of 79.18 GiB",
            20 * MIB,
        ),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes.", 4096),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1.50GiB.", 1536 * MIB),
        ("CUDA error: out of memory", None),
    ],
)
def test_the_request_is_read_from_each_librarys_words(full, message, count):
    full([])
    assert explain_out_of_memory(MemoryError(message)).requested == count


def test_the_panel_deletes_only_as_much_as_is_missing(full):
    shared = Array(6 * GIB)
    full([Pool(0, "CuPy", 14 * GIB, 0)], a=shared, b=[shared], c=Array(5 * GIB), d=Array(3 * GIB))
    assert panel(3 * GIB).startswith(
        "Out of memory on GPU 0: CuPy asked for 3.00 GiB. 1.00 GiB of 16.0 GiB is free."
    )
    assert "`del a, b` frees 6.00 GiB." in panel(3 * GIB)
    assert "`del a, b, c` frees 11.0 GiB." in panel(9 * GIB)
    assert "more than the whole device" in panel(17 * GIB)
    assert "del " not in panel(17 * GIB)
    assert "That fits now" in panel(512 * MIB)


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("limit set to: {size}", "limit set to: 1,073,741,824 bytes)."),
        ("{size} allowed", "in use. 1.00 GiB allowed; Of"),
    ],
)
def test_the_panel_names_the_librarys_own_limit_and_only_what_counts_against_it(
    full, machine, pattern, words
):
    machine.library.limit_pattern = pattern
    pools = [Pool(0, "CuPy", GIB, 0), Pool(0, "PyTorch", 4 * GIB, 9 * GIB)]
    full(pools, ours=Array(GIB), theirs=Array(4 * GIB, pool="PyTorch"))
    text = repr(explain_out_of_memory(MemoryError(f"Tried to allocate 2.00 MiB. {words}")))
    assert text.splitlines()[1:3] == [
        "CuPy's own limit of 1.00 GiB refused it.",
        "`del ours` frees 1.00 GiB.",
    ]


def test_the_panel_says_when_del_alone_is_not_enough(full):
    x = Array(8 * GIB)
    hidden = [HiddenRoot("Out[2]", x, "output"), HiddenRoot("the last exception", Array(4 * GIB), "error")]
    full([Pool(0, "CuPy", 12 * GIB, 0)], hidden, x=x)
    assert "4.00 GiB is held only by the last exception: `%gpumem --release errors`" in panel(9 * GIB)
    assert "`del x` and then `%gpumem --release outputs` frees 8.00 GiB." in panel(9 * GIB)


def test_the_panel_offers_another_librarys_cache_and_not_its_own(full):
    full([Pool(0, "CuPy", 0, 4 * GIB), Pool(0, "PyTorch", GIB, 9 * GIB)])
    assert "9.00 GiB is only cached by PyTorch: `%gpumem --release`" in panel(5 * GIB)


def test_a_preallocated_pool_is_blamed_or_is_the_limit(full, machine):
    full([Pool(0, "JAX", 4096, 12 * GIB, preallocation_setting="SETTING=false", releasable=False)])
    assert "JAX preallocated 12.0 GiB and uses 4.00 KiB of it. `SETTING=false`" in repr(memory_report())
    assert "`SETTING=false`" in panel(5 * GIB)
    machine.library.name = "JAX"
    assert "JAX keeps to the 12.0 GiB that it preallocated" in panel(13 * GIB)


def test_only_out_of_memory_gets_a_panel_also_when_wrapped(full):
    full([])
    wrapper = RuntimeError("training failed")
    assert explain_out_of_memory(wrapper) is None
    wrapper.__cause__ = MemoryError()
    assert "did not say how much" in repr(explain_out_of_memory(wrapper))


def test_a_report_gives_one_sentence_and_only_when_something_stands_out(full):
    full([Pool(0, "CuPy", 14 * GIB, 100 * MIB)], x=Array(14 * GIB))
    assert "`" not in repr(memory_report())
    full([Pool(0, "CuPy", GIB, 13 * GIB)], x=Array(GIB))
    assert repr(memory_report()).splitlines()[1].startswith("13.0 GiB is only cached by CuPy")
    full([Pool(0, "CuPy", GIB, 13 * GIB)], [HiddenRoot("Out[2]", Array(GIB), "output")])
    assert repr(memory_report()).count("%gpumem") == 1


def test_diff_shows_a_leak_that_no_name_reaches(full):
    full([Pool(0, "CuPy", GIB, 0)])
    earlier = memory_report()
    full([Pool(0, "CuPy", 4 * GIB, 0, padding=MIB)], x=Array(GIB - MIB))
    change = memory_report().since(earlier)
    assert change.delta == 3 * GIB
    assert change.variables[["name", "change"]].values.tolist() == [
        ["(no name, CuPy)", 2 * GIB],
        ["x", GIB - MIB],
    ]
