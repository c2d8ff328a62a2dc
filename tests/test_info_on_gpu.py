import pytest

pytestmark = pytest.mark.gpu


def test_gpuinfo_starts_no_cuda_and_agrees_with_it(fresh_kernel):
    shown = fresh_kernel.run("%gpuinfo -v before").text
    fresh_kernel.run("from gpu_magics.cuda.driver import calls; assert not calls.started()")
    fresh_kernel.run("import cupy; facts = cupy.cuda.Device().attributes\nafter = %gpuinfo -qo --device 0")
    facts = fresh_kernel.get("facts")
    before, after = (
        fresh_kernel.get(f"{info}.devices.to_dict('records')[0]") for info in ("before", "after")
    )
    assert (before.pop("l2_size"), after.pop("l2_size")) == (None, facts["L2CacheSize"])
    for figures in before, after:
        assert figures["sms"] == facts["MultiProcessorCount"]
        assert figures["peak_bandwidth"] == facts["MemoryClockRate"] * 250 * facts["GlobalMemoryBusWidth"]
    assert before == after | {"clock": before["clock"]}  # on some cards NVML knows a higher boost
    assert shown.startswith(after["name"])
    working = fresh_kernel.get("after.features.query('works')['feature'].tolist()")
    assert {"%gpumem", "%%cudatime", "%cudacheck", "%gpuview", "DeviceVec"} <= set(working)
