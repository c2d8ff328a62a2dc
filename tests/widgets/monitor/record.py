"""Records a short session on a real GPU, for the tests and for the pictures in the docs.

python -m tests.widgets.monitor.record tests/widgets/monitor/session.json
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from tests.support.kernel import Kernel

# Each cell, with the seconds to pause after it.
CELLS = [
    ("scans = [cp.ones((rows, 8192), 'f4') for _ in range(4)]\nmask = scans[0] > 0", 1.0),
    (
        """
        spectra = []
        for scan in scans:
            for _ in repeat_for(0.6):
                power = abs(cp.fft.rfft(scan)) ** 2
            spectra.append(power)
        """,
        0.6,
    ),
    ("del scans, scan, power", 0.7),
    ("%gpumem --release", 0.6),
    (
        """
        for batch in (4, 8, 12):
            for _ in repeat_for(1.5):
                train_step(model, optimizer, batch)
        """,
        0.8,
    ),
    ("%gpumem --release", 0.6),
    (
        """
        embeddings = []
        for _ in range(7):
            for _ in repeat_for(0.4):
                with torch.no_grad():
                    embedding = model(torch.randn(rows, 4096, device="cuda")).float()
            embeddings.append(embedding)
        centroids = embedding[::8].clone()
        """,
        0.9,
    ),
]
SET_UP = """
import time, cupy as cp, torch

rows = torch.cuda.mem_get_info()[1] // 32 // (4 * 8192)  # the peak is about half of the card
blocks = [(torch.nn.Linear(4096, 4096, device="cuda"), torch.nn.GELU()) for _ in range(12)]
model = torch.nn.Sequential(*sum(blocks, ())).bfloat16()
del blocks
model.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())
optimizer = torch.optim.Adam(model.parameters())

def repeat_for(seconds):
    began = time.monotonic()
    while time.monotonic() - began < seconds:
        yield
        torch.cuda.synchronize()

def train_step(model, optimizer, batch):
    optimizer.zero_grad()
    loss = model(torch.randn(int(batch * rows / 12), 4096, device="cuda")).square().mean()
    loss.item()
    loss.backward()
    optimizer.step()

train_step(model, optimizer, 0.01)
abs(cp.fft.rfft(cp.ones((2, 8192), "f4"))) ** 2;
"""
NEIGHBOUR = (
    "import cupy, sys; held = cupy.empty(cupy.cuda.Device().mem_info[1] // 12, 'u1'); sys.stdin.read()"
)
SAVE = """
import json
from pathlib import Path

recording = monitor._recording
(track,) = recording.history.tracks.values()
Path("session.json").write_text(json.dumps({
    "source": track.source._replace(key="recorded")._asdict(),
    "rows": [[None if value != value else value for value in row] for row in track.rows().tolist()],
    "marks": list(recording.marks),
    "variables": recording.variables.largest,
    "notes": recording.notes,
    "failure": recording.failure,
}))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    command = [sys.executable, "-c", NEIGHBOUR]
    with subprocess.Popen(command, stdin=subprocess.PIPE), Kernel() as kernel:
        kernel.run(SET_UP)
        kernel.run("%gpumem --live --device 0 --interval 0.05 -v monitor")
        time.sleep(0.6)
        for source, pause in CELLS:
            reply = kernel.attempt(source)
            print(f"In[{reply.number}] {reply.status}", reply.text, reply.traceback, flush=True)
            time.sleep(pause)
        kernel.run(SAVE)
        session = json.loads((kernel.folder / "session.json").read_text())
    session["ended"] = session["marks"].pop()[1]  # when the cell that saves it began
    session["rows"] = [row for row in session["rows"] if row[0] < session["ended"]]
    options.file.write_text(json.dumps(session, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
