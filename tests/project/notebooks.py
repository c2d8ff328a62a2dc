"""Runs the notebooks. On a GPU, `python -m tests.project.notebooks [NAME ...]` renews their saved outputs."""

import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.support.child import ROOT
from tests.support.kernel import kernel_environment, kernel_manager

FOLDER = ROOT / "notebooks"
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))


def saved(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", 4)


def executed(name):
    """Run top to bottom as nbconvert does, in a copy of the folder."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = shutil.copytree(FOLDER, Path(temporary, "notebooks"))
        client = NotebookClient(
            saved(name), kernel_manager(folder), timeout=120, record_timing=False, store_widget_state=False
        )
        return client.execute(cwd=folder, env=kernel_environment(folder), cleanup_kc=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        nbformat.write(executed(name), FOLDER / f"{name}.ipynb")
