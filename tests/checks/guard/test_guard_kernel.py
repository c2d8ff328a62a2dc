from cuda.bindings import nvrtc

from gpu_magics import check
from gpu_magics.libraries.cupy_guard import check_kernel


def test_the_guards_kernel_compiles():
    program = check(nvrtc.nvrtcCreateProgram(check_kernel().code.encode(), b"guard.cu", 0, [], []))
    check(nvrtc.nvrtcCompileProgram(program, 0, []))
    ptx = b" " * check(nvrtc.nvrtcGetPTXSize(program))
    check(nvrtc.nvrtcGetPTX(program, ptx))
    assert f".entry {check_kernel().name}(".encode() in ptx
