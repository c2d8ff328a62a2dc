import pickle

import pandas as pd
import pytest

from gpu_magics import device_info, info
from tests.stand_in.nvml import card


def a100(uuid="GPU-aaaa", **replies):
    figures = {"CudaComputeCapability": (8, 0), "NumGpuCores": 6912, "MemoryBusWidth": 5120}
    return card(uuid, Name="A100", MaxClockInfo={1: 1410, 2: 1215}.get, **figures, **replies)


@pytest.fixture
def install(machine):
    """Gives the machine these cards, and a driver for CUDA 12.6."""

    def replace_cards(*cards):
        machine.has(*cards)
        machine.driver.version, machine.nvml.driver_version = 12060, "560.35"

    return replace_cards


def test_like_devices_share_a_column(install):
    install(a100("GPU-aaaa"), a100("GPU-bbbb"))
    found = pickle.loads(pickle.dumps(device_info()))
    figures = found.devices.iloc[1]
    assert figures[["device", "compute_capability", "sms", "cores"]].tolist() == [1, "8.0", 108, 6912]
    assert (figures["clock"], figures["peak_bandwidth"]) == (1_410_000_000, 1_555_200_000_000)
    assert figures["l2_size"] is pd.NA
    assert repr(found).startswith("2 × A100. Driver 560.35, for CUDA up to 12.6.")
    assert "Devices 0, 1" in repr(found)
    assert "1,555 GB/s" in repr(found)
    assert device_info(1).devices["device"].tolist() == [1]
    with pytest.raises(ValueError, match="no device 2"):
        device_info(2)


def test_what_is_not_known_is_not_zero(install):
    install(card(Name="<new>", CudaComputeCapability=(99, 0), MemoryBusWidth=0))
    found = device_info()
    assert found.devices[["sms", "cores", "clock", "bus_width", "peak_bandwidth"]].isna().all(axis=None)
    assert "does not report it" in repr(found)
    assert "<new>" not in found._repr_html_()


def test_a_mig_instance_is_not_given_its_parents_size(install):
    instance = card("MIG-1111", Name="A100 1g.5gb", Attributes={"multiprocessorCount": 14})
    install(a100(MigMode=[1, 1], instances=[instance]))
    figures = device_info().devices.iloc[0]
    assert (figures["name"], figures["sms"], figures["cores"]) == ("A100 1g.5gb", 14, 896)
    assert figures["peak_bandwidth"] is pd.NA


def test_each_missing_extra_is_named_once_with_its_command(install, machine, monkeypatch):
    install(a100())
    machine.uninstall_bindings()
    monkeypatch.setattr(info, "find_spec", lambda name: None)
    found = device_info()
    assert found.features.query("works")["feature"].tolist() == ["%gpumem"]
    assert [repr(found).count(f'pip install ".[{extra}]"') for extra in ("cu12", "dask")] == [1, 1]


def test_cupy_without_its_compiler(install, monkeypatch):
    def load(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    pathfinder = pytest.importorskip("cuda.pathfinder")
    install(a100())
    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", load)
    reasons = {each.feature: each.reason for each in device_info().support}
    assert reasons["DeviceVec"] is None
    assert 'pip install "cupy-cuda12x[ctk]"' in reasons["describe"]


@pytest.mark.no_gpu
def test_the_magic_without_a_gpu(kernel):
    shown = kernel.run("%gpuinfo -v info").text
    assert shown.startswith("No GPU: ")
    assert shown.count("No GPU") == 1
    assert kernel.get("(len(info.devices), info.driver, 'cupy' in __import__('sys').modules)") == (
        0,
        None,
        False,
    )
    assert "there is no device 0" in kernel.attempt("%gpuinfo --device 0").message
    assert "--device N" in kernel.attempt("%gpuinfo 0").message
