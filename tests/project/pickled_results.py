"""Reads the files that record_results.py wrote with the release."""

import base64
import json
import lzma
import pickle
from pathlib import Path

import pandas as pd
from packaging.version import Version

FOLDER = Path(__file__).with_name("pickled")


class Recorded:
    """One result: its pickles, and what the release itself read from it."""

    def __init__(self, name, saved, pandas_version):
        self.name = name
        self.contents, self.behaviour, self.displays = (
            saved["contents"],
            saved["behaviour"],
            saved["displays"],
        )
        self.pickles = {when: base64.b64decode(text) for when, text in saved["pickles"].items()}
        self.needs_gpu = name == "gpu device vector"
        self._pandas_is_older = Version(pd.__version__).release[:2] < Version(pandas_version).release[:2]

    def needs_newer_pandas(self, when):
        return self._pandas_is_older and b"pandas" in self.pickles[when]

    def load(self, when="unused"):
        return pickle.loads(self.pickles[when])


def _read(file):
    recording = json.loads(lzma.decompress(file.read_bytes()))
    return [Recorded(name, saved, recording["pandas"]) for name, saved in recording["results"].items()]


RECORDED = [result for file in sorted(FOLDER.glob("*.json.xz")) for result in _read(file)]
