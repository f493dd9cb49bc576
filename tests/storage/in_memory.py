"""A checkpoint file's bytes, for tests that send a state through the format."""

import tempfile
from pathlib import Path

from streamreg.storage.format import load, save


def serialise(tree):
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, "tree"), tree)
        return path.read_bytes()


def parse(data, name):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(data)
        return load(path)
