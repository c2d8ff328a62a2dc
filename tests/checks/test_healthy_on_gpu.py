import pytest

from tests.checks.healthy import CELLS, MODES, in_every_mode, library_of

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def healthy_runs():
    return in_every_mode()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("title", CELLS)
def test_healthy_work_raises_no_alarm_and_gives_the_same_result(healthy_runs, title, mode):
    replies = healthy_runs[library_of(title)].result()
    reply = replies[title, mode]
    print(reply.text, reply.stderr)
    assert reply.status == "ok", reply.traceback
    assert reply.stdout == replies[title, None].stdout != ""
    assert ("memcheck found nothing" if mode == "--sanitize" else "No CUDA error") in reply.text
