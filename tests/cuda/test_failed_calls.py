"""Which of a line's failed calls deserve an alarm."""

import pytest

from gpu_magics.cuda.failed_calls import Call, unhandled


@pytest.mark.parametrize(
    ("calls", "alarms"),
    [
        ([("cudaLaunchKernel", 9, 1)], ["cudaLaunchKernel"]),
        ([("cudaLaunchKernel", 9, 1), ("cudaGetLastError", 9, 2)], ["cudaLaunchKernel"]),
        ([("cudaMalloc", 2, 1), ("cuMemAlloc", 2, 1)], ["cudaMalloc"]),
        ([("cuMemcpyHtoD", 1, 1)], ["cuMemcpyHtoD"]),
        ([("cudaMalloc", 0, 1), ("cudaMalloc", 2, 2)], ["cudaMalloc"]),
        ([("cudaMalloc", 2, 1), ("cudaFree", 0, 2), ("cudaMalloc", 0, 3)], []),
        ([("cudaMalloc", 2, 1), ("cudaGetLastError", 2, 2)], []),
        ([("cuCtxSynchronize", 201, 1), ("cuCtxPushCurrent", 0, 2), ("cuCtxSynchronize", 0, 3)], []),
        ([("cuCtxSynchronize", 201, 1)], ["cuCtxSynchronize"]),
        ([("cudaStreamQuery", 600, 1), ("cudaEventElapsedTime", 600, 2)], []),
        ([("cuGetProcAddress", 500, 1), ("cuPointerGetAttribute", 1, 2), ("cudaHostRegister", 712, 3)], []),
    ],
)
def test_alarms(calls, alarms):
    assert [call.name for call in unhandled([Call(*each) for each in calls])] == alarms
