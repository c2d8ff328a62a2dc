"""Containers, WSL, MIG, several GPUs, shared memory and broken drivers."""

import os
import random
import subprocess
import sys

import pandas as pd
import pytest

from gpu_magics import memory_report, memory_state, release_memory
from gpu_magics.cuda import devices, presence
from gpu_magics.host import host_memory
from gpu_magics.libraries.base import Pool
from gpu_magics.memory.ledger.state import HostMemoryState, brief_report
from tests.stand_in.library import Array
from tests.stand_in.nvml import GIB, MIB, RECORDING, US, card, refusal, without_memory

POOL = Pool(0, "CuPy", in_use=GIB, cached=2 * GIB)
NOBODY = 2**22 + 1  # above Linux's highest PID


def report(**variables):
    return memory_report(namespace=variables)


def rows(found):
    return {(owner, kind): count for _, owner, kind, count in found.ledger.values.tolist()}


def test_nvmls_figures_are_those_that_cuda_gave_on_the_recorded_gpu(machine):
    machine.has(card())
    free, total = RECORDING["cudaMemGetInfo"]
    assert memory_state() == (free, total)
    used, free, total = (f"{count / MIB:.2f} MB" for count in (total - free, free, total))
    assert repr(brief_report("start")) == f"start: used = {used}, free = {free}, total = {total}"
    assert report().devices.driver_reserved[0] == RECORDING["replies"]["MemoryInfo_v2"]["reserved"]


def test_an_old_driver_counts_its_reserve_as_used_and_says_that_it_is_unknown(machine):
    machine.has(card(MemoryInfo_v2=refusal("FUNCTION_NOT_FOUND")))
    assert memory_state().total == RECORDING["replies"]["MemoryInfo"]["total"]
    assert report().devices.driver_reserved[0] is pd.NA


def test_every_byte_has_an_owner(machine):
    machine.has(card(total=80 * GIB, used=30 * GIB + 8 * MIB, processes={US: 4 * GIB, NOBODY: 26 * GIB}))
    machine.start_cuda("GPU-aaaa", pools=[POOL._replace(plans=256 * MIB, cached=MIB)])
    found = report(x=Array(512 * MIB))
    assert rows(found) == {
        ("CuPy", "in use"): 768 * MIB,
        ("CuPy", "FFT plans"): 256 * MIB,
        ("CuPy", "cached"): MIB,
        ("this process", "context and foreign"): 3 * GIB - MIB,
        (f"pid {NOBODY}", "other process"): 26 * GIB,
        ("driver and unlisted processes", "unattributed"): 8 * MIB,
    }
    assert found.pools.unnamed.tolist() == [256 * MIB]
    assert repr(found).startswith(
        "GPU 0: 30.0 GiB of 80.0 GiB used, 50.0 GiB free. This process holds 4.00 GiB."
    )
    assert "(no name)  256 MiB" in repr(found)


def test_rows_add_up_whatever_the_sources_say(machine):
    rng = random.Random(3)
    for _ in range(60):
        listed = {pid: rng.choice([None, rng.randrange(GIB)]) for pid in rng.sample([US, NOBODY, 1], 2)}
        machine.has(
            card(total=8 * GIB, used=rng.randrange(8 * GIB), processes=listed), container=rng.random() < 0.5
        )
        machine.start_cuda("GPU-aaaa", pools=[Pool(0, "CuPy", rng.randrange(GIB), rng.randrange(GIB))])
        found = report()
        assert found.ledger.bytes.sum() == found.devices.used[0]
        assert set(found.ledger.kind[found.ledger.bytes.fillna(0) < 0]) <= {"not resident"}


def test_another_process_is_named_without_its_arguments(machine):
    command = [sys.executable, "-u", "-X", "utf8", "-m", "code", "-q"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.read(1)
        machine.has(card(total=8 * GIB, used=4 * GIB, processes={other.pid: 4 * GIB}))
        found = report()
    assert found.processes.command[0] == f"{os.path.split(sys.executable)[1]} -m code"
    assert f"Another process holds 4.00 GiB of GPU 0: pid {other.pid} ({found.processes.user[0]}, " in repr(
        found
    )
    assert found.devices.process[0] == 0


@pytest.mark.parametrize("listed", [{os.getppid(): 4 * GIB}, {}], ids=["host PIDs", "none"])
def test_in_a_container_this_process_is_not_identified(machine, listed):
    machine.has(card(total=80 * GIB, used=4 * GIB, processes=listed), container=True)
    machine.start_cuda("GPU-aaaa", pools=[POOL])
    found = report(x=Array(GIB))
    assert "This process is not identified" in repr(found)
    assert found.devices.process[0] is pd.NA
    assert list(rows(found).values()) == [GIB, 2 * GIB, GIB]
    assert found.variables.name.tolist() == ["x"]
    assert found.processes.command.tolist() == [None] * len(listed)


def test_in_a_container_a_host_pid_that_equals_ours_is_not_us(machine):
    machine.has(card(total=80 * GIB, used=4 * GIB, processes={US: 4 * GIB}), container=True)
    found = report()
    assert found.devices.process[0] == 0
    assert found.processes[["pid", "command"]].values.tolist() == [[US, None]]


@pytest.mark.parametrize("no_figure", [None, 2**64 - 1])
def test_on_wsl_a_process_has_no_figure(machine, no_figure):
    machine.has(card(total=8 * GIB, used=5 * GIB, processes={US: no_figure, NOBODY: no_figure}))
    machine.start_cuda("GPU-aaaa", pools=[POOL])
    found = report()
    assert found.devices.process[0] is pd.NA
    assert rows(found)[f"pid {NOBODY}", "other process"] is pd.NA
    assert found.ledger.bytes.sum() == 5 * GIB
    assert "This process holds an unknown share" in repr(found)


def mig_card():
    refused = {
        "UtilizationRates": refusal("NOT_SUPPORTED"),
        "GraphicsRunningProcesses": refusal("NO_PERMISSION"),
    }
    instances = [
        card("MIG-1111", total=10 * GIB, used=GIB, processes={}, Name="H100 MIG 1g.10gb", **refused),
        card("MIG-2222", total=20 * GIB, ComputeRunningProcesses=refusal("NO_PERMISSION"), **refused),
    ]
    return without_memory("NO_PERMISSION", MigMode=[1, 1], instances=instances)


def test_a_mig_instance_answers_for_itself(machine, monkeypatch):
    machine.has(mig_card())
    assert report().devices[["name", "total"]].values.tolist() == [["H100 MIG 1g.10gb", 10 * GIB]]
    assert "Which MIG instances CUDA uses is not known" in repr(report())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-2222")
    assert memory_state() == (20 * GIB, 20 * GIB)
    assert "not known" not in repr(report())
    machine.start_cuda("MIG-2222", pools=[POOL])
    assert report().devices.total.tolist() == [20 * GIB]
    assert rows(report())["CuPy", "in use"] == GIB


def two_cards(second_name="NVIDIA T4"):
    return card("GPU-aaaa", total=GIB, Name="NVIDIA T4"), card("GPU-abbb", total=2 * GIB, Name=second_name)


@pytest.mark.parametrize(
    ("setting", "sizes"),
    [("1,0", [2, 1]), ("GPU-abbb", [2]), ("GPU-ab,GPU-aa", [2, 1]), ("1,7,0", [2]), ("0, 1", [1, 2])],
)
def test_devices_are_numbered_as_cuda_will_number_them(machine, monkeypatch, setting, sizes):
    machine.has(*two_cards())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert report().devices.total.tolist() == [size * GIB for size in sizes]
    assert memory_state(len(sizes) - 1).total == sizes[-1] * GIB


@pytest.mark.parametrize("setting", ["", "-1", "GPU-a", "2", "0,0"])
def test_hidden_gpus_are_no_gpus(machine, monkeypatch, setting):
    machine.has(*two_cards())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert f"No GPU: CUDA_VISIBLE_DEVICES={setting!r} hides every GPU" in repr(report())
    assert type(memory_state()) is HostMemoryState


def test_unlike_gpus_have_doubtful_numbers_until_cuda_gives_its_own(machine, monkeypatch):
    machine.has(*two_cards("NVIDIA H100"))
    assert "not known until it starts" in repr(report())
    assert "not known until it starts" in repr(brief_report())
    with monkeypatch.context() as ordered:
        ordered.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        assert "not known" not in repr(report())
    machine.start_cuda("GPU-abbb", "GPU-aaaa", pools=[POOL._replace(device=1)])
    variables = {"first": Array(MIB), "second": Array(GIB, device=1)}
    assert report().devices.name.tolist() == ["NVIDIA H100", "NVIDIA T4"]
    assert "not known" not in repr(report())
    assert report(**variables).variables.device.tolist() == [1, 0]
    assert memory_report(device=0, namespace=variables).variables.name.tolist() == ["first"]


@pytest.mark.parametrize(
    ("device", "error", "words"),
    [(2, ValueError, "they are 0 to 1"), (-1, ValueError, "no device -1"), ("0", TypeError, "by its number")],
)
def test_a_device_that_does_not_exist_is_refused(machine, device, error, words):
    machine.has(*two_cards())
    for ask in (memory_state, memory_report):
        with pytest.raises(error, match=words):
            ask(device=device)


def test_memory_shared_with_the_host_is_labelled(machine):
    machine.has(without_memory("NOT_SUPPORTED", Name="NVIDIA GB10", processes={}))
    found = report()
    assert found.devices[["name", "total"]].values.tolist() == [
        ["NVIDIA GB10 (shared memory)", host_memory.free_and_total()[1]]
    ]
    assert "these figures are the operating system's" in repr(found)


def test_a_discrete_gpu_never_shows_the_hosts_memory(machine):
    machine.has(without_memory("NOT_SUPPORTED", processes={}))
    assert report().devices.total[0] is pd.NA
    assert repr(brief_report()).startswith("The memory of GPU 0 is unknown: NVML answers")
    with pytest.raises(RuntimeError, match="unknown"):
        memory_state()


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        ("LIBRARY_NOT_FOUND", "(NVML) was not found"),
        ("DRIVER_NOT_LOADED", "installed but not loaded"),
        ("LIB_RM_VERSION_MISMATCH", "different versions"),
        ("NO_PERMISSION", "may not open"),
    ],
)
def test_each_failure_of_nvml_has_its_own_line(machine, cause, words):
    machine.has(start=refusal(cause))
    assert repr(report()).count(words) == 1
    assert words in repr(brief_report())
    assert report().devices.device[0] is pd.NA


@pytest.mark.parametrize("integrated", [0, 1])
def test_without_nvml_cuda_answers_once_it_has_started(machine, integrated):
    machine.has(start=refusal("LIBRARY_NOT_FOUND"))
    machine.start_cuda(card(total=8 * GIB, Name="Orin"), pools=[POOL])
    machine.driver.attributes["INTEGRATED"] = integrated
    found = report(x=Array(GIB))
    assert found.devices.total[0] == (host_memory.free_and_total()[1] if integrated else 8 * GIB)
    assert ("shares the host's memory" if integrated else "These figures are CUDA's") in repr(found)
    assert found.variables.name.tolist() == ["x"]
    machine.has(start=refusal("LIBRARY_NOT_FOUND"))
    assert devices.only_cuda_can_tell()
    assert "once your code has started CUDA" in devices.why_none_visible()


def test_without_the_extra_nvml_and_the_pools_answer_and_the_rest_names_it(machine):
    machine.has(card(total=8 * GIB, used=4 * GIB, processes={US: 4 * GIB}))
    machine.uninstall_bindings()
    machine.library.claimed_pools = [POOL]
    found = report(x=Array(GIB))
    assert list(rows(found).values()) == [GIB, 2 * GIB, GIB]
    assert presence.needs_extra("cu13") in repr(found)
    assert presence.needs_extra("cu13") in repr(release_memory())


def test_nothing_loads_the_bindings_before_cuda_starts(fresh_kernel):
    """With NVML started, their first call makes CUDA crash in a forked worker."""
    fresh_kernel.run("""
        import time
        from gpu_magics import libraries
        from tests.stand_in.machine import Machine
        from tests.stand_in.nvml import card

        import cupy
        real_libraries = libraries.imported()
        machine = Machine().__enter__()
        machine.has(card())
        machine.libraries = [each for each in real_libraries if each.name == 'CuPy']
    """)
    assert "NVIDIA H200" in fresh_kernel.run("%gpumem").text
    for cell in (
        "%gpumem --watch on",
        "%gpumem --brief",
        "%gpumem --release all",
        "%%gpumem --lines\npass",
        "%gpumem --live\ntime.sleep(0.3)",
        "%cudacheck",
        "%cudacheck --auto on",
        "%%cudacheck\npass",
        "%cudatime pass",
        "%gpuinfo",
    ):
        fresh_kernel.run(cell)
        assert fresh_kernel.get("sorted(machine.driver.calls)") == [], cell
