import copy
import pickle
import re
import sys
import sysconfig
import tomllib
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import gpu_magics as gm
from gpu_magics.cuda import statuses
from tests.support.child import run_python

NAMES, ADVICE = (
    tomllib.loads(Path(statuses.__file__).with_name(f"{table}.toml").read_text(encoding="utf-8"))
    for table in ("names", "advice")
)
ENUMS = {
    "runtime": "cuda.bindings.runtime:cudaError_t",
    "driver": "cuda.bindings.driver:CUresult",
    "nvrtc": "cuda.bindings.nvrtc:nvrtcResult",
    "nvjitlink": "cuda.bindings.nvjitlink:Result",
    "cufft": "nvmath.bindings.cufft:Result",
    "cublas": "nvmath.bindings.cublas:Status",
    "cusolver": "nvmath.bindings.cusolver:Status",
    "cusparse": "nvmath.bindings.cusparse:Status",
    "curand": "nvmath.bindings.curand:Status",
}


def nvidias_enum(library):
    module, _, name = ENUMS[library].partition(":")
    return getattr(pytest.importorskip(module), name)


@pytest.mark.parametrize("library", ENUMS)
def test_names_and_numbers_are_nvidias(library):
    ours = {int(code): name for code, name in NAMES[library].items()}
    theirs = nvidias_enum(library).__members__
    for name, member in theirs.items():
        aliases = [other for other, same in theirs.items() if same == member]
        assert any(ours.get(member, "").upper().endswith(each.upper()) for each in aliases), (
            name,
            int(member),
        )
        assert gm.explain(member).library == library


def test_nvptxcompilers_names_are_those_of_its_header():
    folders = [Path(sysconfig.get_path("platlib"), "nvidia"), *Path("/usr/local").glob("cuda*/targets")]
    header = next((file for folder in folders for file in folder.rglob("nvPTXCompiler.h")), None)
    if header is None:
        pytest.skip("needs nvPTXCompiler.h")
    theirs = {code: name for name, code in re.findall(r"(NVPTXCOMPILE_\w+) += (\d+)", header.read_text())}
    assert len(theirs) > 7
    assert theirs.items() <= NAMES["nvptxcompiler"].items()


def test_every_piece_of_advice_is_for_a_real_status_and_is_whole():
    known = {name for table in NAMES.values() for name in table.values()}
    advised = [name for entry in ADVICE["advice"] for name in entry["names"]]
    assert set(advised) <= known
    assert len(advised) == len(set(advised))
    assert [
        name for name in advised if not (s := gm.explain(name)).ok and not (s.causes and s.next_step)
    ] == []
    assert {gm.explain(name).library for name in advised if not gm.explain(name).ok} == set(statuses.TITLES)


@pytest.mark.parametrize("library", ["runtime", "driver"])
def test_which_are_fatal(library):
    fatal = {code for code in range(1000) if gm.explain(code, library).fatal}
    assert {700, 702, 710, 714, 715, 716, 717, 718, 719} <= fatal
    assert not {0, 1, 2, 9, 209, 600, 701, 900} & fatal


def raised(*arguments):
    with pytest.raises(gm.CudaError) as caught:
        gm.check(*arguments)
    return caught.value


def test_check_gives_the_values_back():
    assert [gm.check(0), gm.check((0,)), gm.check((0, 5)), gm.check((np.int32(0), 5, 6))] == [
        None,
        None,
        5,
        (5, 6),
    ]


def test_an_error_has_its_callers_place():
    try:
        line = sys._getframe().f_lineno + 1
        gm.check(700)
    except RuntimeError as error:
        found = error.library, error.code, error.name, error.file, error.line, error.kernel, error.fatal
    assert found == ("runtime", 700, "cudaErrorIllegalAddress", __file__, line, None, True)


def test_a_bare_int_is_the_runtimes_and_the_message_says_so():
    assert "1 was read as a status of the CUDA runtime" in str(raised(1))
    assert "was read as" not in str(raised(1, "runtime")) + str(raised(nvidias_enum("driver")(1)))


@pytest.mark.parametrize("code", [12345, -1, 2**40])
def test_an_unknown_code_is_still_a_clear_error(code):
    error = raised(code, "cublas")
    assert (error.code, error.fatal) == (code, False)
    assert "cuBLAS has no such status" in str(error)


@pytest.mark.parametrize(
    ("code", "library", "has_report"),
    [
        (2, "runtime", True),
        (2, "driver", True),
        (3, "cublas", True),
        (17, "cufft", True),
        (1, "runtime", False),
    ],
)
def test_allocation_and_cufft_failures_carry_the_memory_report(code, library, has_report):
    assert bool(re.search(r"used = [\d.]+ MB, free = ", str(raised(code, library)))) == has_report


def test_a_real_nvrtc_failure():
    nvrtc = import_module("cuda.bindings.nvrtc")
    program = gm.check(nvrtc.nvrtcCreateProgram(b"not CUDA", b"bad.cu", 0, [], []))
    error = raised(nvrtc.nvrtcCompileProgram(program, 0, []))
    assert (error.library, error.name) == ("nvrtc", "NVRTC_ERROR_COMPILATION")


@pytest.mark.parametrize("duplicate", [copy.copy, lambda error: pickle.loads(pickle.dumps(error))])
def test_an_error_pickles(duplicate):
    error = raised(2, "cufft")
    assert (vars(duplicate(error)), str(duplicate(error))) == (vars(error), str(error))


def test_raises_false_prints_and_carries_on(capsys):
    assert gm.check((1, "value"), "driver", raises=False) == "value"
    assert "CUDA_ERROR_INVALID_VALUE" in capsys.readouterr().err


@pytest.mark.parametrize("status", [None, True, 1.0, "0", (), np.zeros(2, int), np.array(0.0)])
def test_what_is_no_status(status):
    with pytest.raises(TypeError, match="a CUDA status is"):
        gm.check(status)


def test_a_library_that_is_unknown_or_not_the_enums():
    with pytest.raises(ValueError, match="unknown library"):
        gm.check(0, "cudnn")
    with pytest.raises(ValueError, match="status of driver, not of cufft"):
        gm.check(nvidias_enum("driver")(1), "cufft")


def test_debug_check_does_nothing_until_it_is_on():
    gm.debug_check(700)
    gm.set_debug(True)
    try:
        with pytest.raises(gm.CudaError) as caught:
            gm.debug_check(700)
    finally:
        gm.set_debug(False)
    assert caught.value.file == __file__
    with pytest.raises(TypeError):
        gm.set_debug("off")


def test_statuses_need_no_cuda_package_and_the_environment_turns_debugging_on():
    source = """
        import sys
        sys.modules.update(dict.fromkeys(["cuda", "cupy", "IPython"]))
        import gpu_magics
        gpu_magics.debug_check(2)
    """
    assert "cudaErrorMemoryAllocation (2)" in run_python(source, check=False, GPU_MAGICS_DEBUG="1").stderr
