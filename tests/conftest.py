import os
import re
import sys
from functools import cache

import pytest

from tests.stand_in.machine import Machine
from tests.support.child import run_python
from tests.support.kernel import Kernel

# The tests share a card with each other, and JAX would take three quarters of it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
OTHER_LIBRARY = re.compile(
    r"(No module named|could not import) \\?'(torch|jax|numba|triton|flax|lightning)\b"
)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, where a test marked gpu would skip")
    parser.addoption("--cupy-only", action="store_true", help="skip what needs another array library")


@cache
def why_no_gpu():
    """Asked of CuPy in a child: the product must not decide whether its own tests run."""
    child = run_python("import cupy; assert cupy.cuda.runtime.getDeviceCount()", check=False)
    return child.stderr.strip().splitlines()[-1][:120] if child.returncode else None


def needs_gpu(item):
    return item.get_closest_marker("gpu") or item.get_closest_marker("whole_gpu")


def pytest_runtest_setup(item):
    if needs_gpu(item) and why_no_gpu():
        pytest.skip(f"needs a GPU: {why_no_gpu()}")
    if item.get_closest_marker("no_gpu") and not why_no_gpu():
        pytest.skip("needs a machine without a GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and needs_gpu(item) and item.config.getoption("--require-gpu"):
        report.outcome, report.longrepr = "failed", f"--require-gpu: {report.longrepr[-1]}"
    return skipped_without_its_library(report, item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skipped_without_its_library((yield), collector)


def skipped_without_its_library(report, node):
    may_skip = report.failed and node.config.getoption("--cupy-only")
    if may_skip and (missing := OTHER_LIBRARY.search(str(report.longrepr))):
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"needs {missing[2]}")
    return report


@pytest.fixture
def machine():
    """A stand-in for a machine with one GPU. tests/stand_in/__init__.py says how to use it."""
    with Machine() as stand_in:
        yield stand_in


@pytest.fixture
def fresh_kernel():
    """A new kernel with the extension loaded, for tests that need a clean process or leave a broken one."""
    with Kernel() as started:
        yield started


@pytest.fixture(scope="module")
def module_kernel():
    with Kernel() as started:
        yield started


@pytest.fixture
def kernel(module_kernel):
    """One kernel for a whole test file, with the extension loaded. Variables carry over between tests."""
    return module_kernel


@pytest.fixture(scope="session", autouse=True)
def build_cache(tmp_path_factory):
    """The tests never read or fill the user's own cache of compiled code."""
    os.environ["GPU_MAGICS_CACHE_DIR"] = str(tmp_path_factory.mktemp("builds"))


@pytest.fixture
def another_profiler(machine, monkeypatch):
    """It holds CUPTI. With PyTorch imported, we would take it for a torch.profiler that has finished."""
    monkeypatch.delitem(sys.modules, "torch.autograd.profiler", raising=False)
    machine.cupti.subscribed = True
