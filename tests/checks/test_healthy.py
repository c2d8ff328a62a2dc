import pytest

from tests.checks.healthy import CELLS, MODES, in_every_mode
from tests.checks.planted import side_by_side

pytestmark = pytest.mark.gpu
EVERY_MODE = [*MODES, "--sanitize"]


@pytest.fixture(scope="module")
def runs():
    return dict(zip(CELLS, side_by_side(lambda title: in_every_mode(title, EVERY_MODE), CELLS), strict=True))


@pytest.mark.parametrize("mode", EVERY_MODE)
@pytest.mark.parametrize("title", CELLS)
def test_healthy_work_raises_no_alarm_and_gives_the_same_result(runs, title, mode):
    plain, checked = runs[title].result()
    reply = checked[mode]
    print(reply.text, reply.stderr)
    assert reply.status == "ok", reply.traceback
    assert reply.stdout == plain.stdout != ""
    assert ("memcheck found nothing" if mode == "--sanitize" else "No CUDA error") in reply.text
