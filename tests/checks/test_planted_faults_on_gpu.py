import re

import pytest

from tests.checks.planted_faults import FAULTS, under_cudacheck

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def findings(faulty_library):
    return under_cudacheck(faulty_library)


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.title)
def test_a_planted_fault_is_found_at_its_line(findings, fault):
    reply, error, afterwards = findings[fault].result()[fault]
    shown = "\n".join([reply.traceback, reply.text, reply.stderr])
    print(shown)
    assert reply.error == "CudaError"
    assert error["name"].startswith(fault.name)
    assert (error["line"], error["fatal"]) == (fault.line, fault.fatal)
    assert re.search(fault.kernel, error["kernel"] or "")
    assert re.search(fault.says, reply.message)
    assert "# fault" in reply.traceback
    assert "gpu_magics/" not in reply.traceback
    assert ("The CUDA context is lost (" in reply.text) == fault.fatal
    assert afterwards.status == ("error" if fault.fatal else "ok"), afterwards.traceback
    assert "The CUDA context is lost (" not in afterwards.text
