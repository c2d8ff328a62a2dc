"""Plays back session.json, which record.py made on a real GPU, and takes the pictures for the docs.

python -m tests.widgets.monitor.replay docs/images
"""

import json
import sys
import time
from pathlib import Path

from gpu_magics.memory.live.largest_variables import Variable, Variables
from gpu_magics.memory.live.recording import CellMark, Recording
from gpu_magics.memory.live.samples import Figures, Sample, Source

SESSION = Path(__file__).with_name("session.json")


def recorded(ending):
    """Return the recorded session, moved in time to end at `ending`, and its last sample."""
    session = json.loads(SESSION.read_text())
    shift, source = ending - session["ended"], Source(**session["source"])
    recording = Recording(session["rows"][0][0] + shift)
    for moment, cell, *figures in session["rows"]:
        sample = Sample([(source, Figures(*figures))], tuple(session["notes"]))
        recording.history.add(moment + shift, cell, sample.devices)
    for number, start, end, *rest in session["marks"]:
        recording.marks.append(CellMark(number, start + shift, end + shift, *rest))
    recording.add(ending, sample)
    recording.variables = Variables(tuple(Variable(*each) for each in session["variables"]))
    return recording, sample


def replay_in(monitor):
    """Make a new monitor continue from the end of the session, and ignore cells."""
    monitor._cleanup.close()
    with monitor._lock:
        monitor._recording, last = recorded(time.time())
        monitor._read = lambda: last
        monitor._publish()
    return monitor


def main(folder):
    from tests.support.lab import Lab

    with Lab() as lab, lab.open(width=1120, scale=2) as tab:
        tab.run("import gpu_magics; from tests.widgets.monitor.replay import replay_in")
        for theme in "light", "dark":
            tab.theme(theme)
            tab.command("notebook:clear-all-cell-outputs")
            monitor = tab.run("replay_in(gpu_magics.MemoryMonitor())").locator(".gm-monitor")
            monitor.locator(".gm-used").wait_for()
            monitor.screenshot(path=Path(folder, f"monitor-{theme}.png"))


if __name__ == "__main__":
    main(sys.argv[1])
