"""Python in a process of its own: for faults, and for whatever depends on what was imported."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]


def environment(**extra):
    """Lets a child import the package and `tests.support` from a plain checkout."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **extra}


def run_python(source, *, check=True, timeout=120, **env):
    command = [sys.executable, "-c", dedent(source)]
    child = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=environment(**env))
    assert not (check and child.returncode), child.stdout + child.stderr
    return child
