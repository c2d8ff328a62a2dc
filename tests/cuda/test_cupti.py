"""What we assume of CUPTI, checked against the installed library and its headers. It needs no GPU."""

import re

import numpy as np
import pytest

from gpu_magics.cuda.cupti import attachment, binding, recorded_calls, records
from gpu_magics.cuda.failed_calls import is_failed_work
from tests.cuda.headers import assert_claims, header

RENAMED = {
    "device": "deviceId",
    "stream": "streamId",
    "correlation": "correlationId",
    "direction": "copyKind",
    "registers": "registersPerThread",
    "grid": "gridX",
    "block": "blockX",
    "name_address": "name",
    "static_shared": "staticSharedMemory",
    "dynamic_shared": "dynamicSharedMemory",
    "function": "cbid",
    "thread": "threadId",
    "result": "returnValue",
    "has_carveout": "isSharedMemoryCarveoutRequested",
    "carveout": "sharedMemoryCarveoutRequested",
    "in_graph": "graphId",
    "local_total": "localMemoryTotal_v2",
    "operation": "memoryOperationType",
    "memory_kind": "memoryKind",
    "is_async": "isAsync",
    "what": "overheadKind",
}
IN_ONE_KIND = {
    (records.ALLOCATION, "start"): "timestamp",
    (records.MARKER, "start"): "timestamp",
    (records.MARKER, "thread"): "objectId.pt.threadId",
}
KINDS = {
    records.KERNEL: ("CONCURRENT_KERNEL", "Kernel"),
    records.SERIAL_KERNEL: ("KERNEL", "Kernel"),
    records.ALLOCATION: ("MEMORY2", "Memory"),
    records.MARKER: ("MARKER", "Marker"),
    records.OVERHEAD: ("OVERHEAD", "Overhead"),
    records.COPY: ("MEMCPY", "Memcpy"),
    records.PEER_COPY: ("MEMCPY2", "MemcpyPtoP"),
    records.FILL: ("MEMSET", "Memset"),
    records.DRIVER_CALL: ("DRIVER", "API"),
    records.RUNTIME_CALL: ("RUNTIME", "API"),
    records.INTERNAL_LAUNCH: ("INTERNAL_LAUNCH_API", "API"),
}


@pytest.fixture(autouse=True)
def cupti():
    if binding.load() is None or not binding.functions():
        pytest.skip("needs NVIDIA's CUPTI wheel, and from CUDA 13 on a driver too")


def test_kinds_offsets_and_sizes_are_those_of_the_headers(tmp_path):
    text = header("cupti_activity.h").read_text()
    claims = []
    for kind, (constant, stem) in KINDS.items():
        versions = re.findall(rf"}} CUpti_Activity{stem}(\d*);", text)
        struct = f"CUpti_Activity{stem}{max(versions, key=lambda version: int(version or 0))}"
        size = attachment.record_size((record := np.full(2, kind, "u4")).ctypes.data)
        claims += [f"CUPTI_ACTIVITY_KIND_{constant} == {record[0]}", f"sizeof({struct}) == {size}"]
        for field, (dtype, offset) in records.LAYOUTS[kind].fields.items():
            member = IN_ONE_KIND.get((kind, field)) or RENAMED.get(field, field)
            claims.append(f"__builtin_offsetof({struct}, {member}) == {offset}")
            claims.append(f"sizeof((({struct}*)0)->{member}) == {dtype.base.itemsize}")
    assert_claims(tmp_path, ["cupti_activity.h"], claims)


def recorded_names(*, all_calls):
    left_out = recorded_calls.left_out(all_calls=all_calls)
    return {name for key, name in binding.functions().items() if key not in left_out}


def test_the_calls_that_we_record_are_those_that_launch_copy_wait_or_can_be_slow():
    recorded = recorded_names(all_calls=False)
    assert {"cuLaunchKernel", "cudaLaunchKernelExC", "cudaGraphLaunch", "cuMemcpyDtoHAsync"} <= recorded
    assert {"cudaMemsetAsync", "cudaStreamSynchronize", "cuCtxSynchronize", "cuEventSynchronize"} <= recorded
    assert {"cudaMalloc", "cudaFree", "cuMemAlloc", "cuModuleLoadData", "cudaMemPrefetchAsync"} <= recorded
    assert not {"cudaGetDevice", "cudaGetLastError", "cuEventQuery"} & recorded


def test_a_check_records_every_call_whose_failure_it_would_report():
    recorded, every = recorded_names(all_calls=True), set(binding.functions().values())
    assert {name for name in every if is_failed_work(name, 1)} | {"cudaGetLastError"} <= recorded
    assert recorded_names(all_calls=False) | {"cuStreamWriteValue32", "cuGraphLaunch"} <= recorded
    assert {"cudaGetDevice", "cuDevicePrimaryCtxGetState", "cuKernelGetName"} <= every - recorded
